"""Steps: the typed records of all that changes a machine, and their form in a trace."""

from collections.abc import Iterable, Mapping
from types import UnionType
from typing import Any, ClassVar, Self, dataclass_transform, get_args, get_origin

from emu.errors import InputError


@dataclass_transform(kw_only_default=True)
class Step:
    """`class Pop(Step, do="map", action="pop")`, with a field for each annotation.

    The tags and fields are the keys of a map in every trace, so none is ever renamed, and a new
    field needs a default. Annotations are plain data's types, and are not postponed.
    """

    tags: ClassVar[dict[str, str]] = {}
    kinds: ClassVar[dict[str, Any]] = {}
    _plain: ClassVar[dict[str, tuple[Any, ...]]]  # the types that fit each field at a glance

    def __init_subclass__(cls, **tags: str) -> None:
        cls.tags, cls.kinds = cls.tags | tags, cls.kinds | cls.__annotations__
        cls._plain = {key: _plain_types(kind) for key, kind in cls.kinds.items()}

    def __init__(self, **fields: Any) -> None:
        self.__dict__ = fields

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"

    @property
    def invocations(self) -> int:
        """How many it makes, unless one of them ends early."""
        return 0

    def split(self, invocations: int) -> tuple[Self, Self]:
        """Two steps that do what this one does, of which the first makes so many invocations."""
        raise NotImplementedError


def encode(step: Step) -> dict[str, Any]:
    return step.tags | vars(step)


def decode(saved: Mapping[str, Any], known: Iterable[type[Step]]) -> Step:
    """The step that a map stands for. It may come from a damaged trace."""
    for kind in known:
        if kind.tags.items() <= saved.items():
            return checked(kind(**{key: saved[key] for key in kind.kinds if key in saved}))
    raise InputError(f"this program has no step {saved.get('do')!r} like the saved one")


def checked(step: Step) -> Step:
    """The step, if each field has its type. Those from a trace or a user may not."""
    for key, plain in step._plain.items():
        if type(value := getattr(step, key, ...)) not in plain and not _fits(
            value, step.kinds[key]
        ):
            given = "nothing" if value is ... else type(value).__name__
            raise InputError(f"a {step.tags['do']!r} step cannot have {given} as {key}")
    return step


def _plain_types(wanted: Any) -> tuple[Any, ...]:
    if wanted == Mapping[Any, Any]:
        return (dict,)
    return get_args(wanted) if isinstance(wanted, UnionType) else (wanted,)


def _fits(value: object, wanted: Any) -> bool:
    origin, parts = get_origin(wanted) or wanted, get_args(wanted)
    if origin is UnionType:
        return any(_fits(value, part) for part in parts)
    if origin is Any or not isinstance(value, origin):
        return origin is Any and value is not ...
    if isinstance(value, Mapping) and parts:
        return all(_fits(k, parts[0]) and _fits(v, parts[1]) for k, v in value.items())
    return not isinstance(value, list) or all(
        _fits(v, part) for part in parts for v in value if type(v) is not part
    )
