"""A kernel's parts, which maps, contexts and helpers ask for by annotating a parameter."""

from collections.abc import Callable
from typing import Any, TypeVar

Part = TypeVar("Part")


class Parts:
    """One object of each class, for as long as the kernel lives.

    One that was not added is made when it is first wanted. That may be as code is translated,
    which differs by tier, so making it must not allocate guest memory.
    """

    transient = ("made", "on_made")

    def __init__(self) -> None:
        self.made: dict[type, Any] = {Parts: self}
        self.on_made: Callable[[object], None] | None = None

    def add(self, part: Part) -> Part:
        self.made[type(part)] = part
        if self.on_made:
            self.on_made(part)
        return part

    def __getitem__(self, kind: type[Part]) -> Part:
        part: Part = self.made[kind] if kind in self.made else self.add(self.make(kind))
        return part

    def make(self, kind: type[Part], *given: object) -> Part:
        """A new object, whose constructor takes parts and then `given`."""
        return kind(*self.wanted_by(kind.__init__, len(given)), *given)

    def wanted_by(self, function: Any, others: int) -> list[Any]:
        """The parts for all of a function's parameters but the last `others`."""
        kinds = parameter_types(function)[: -others or None]
        return [self[function.__globals__[kind] if type(kind) is str else kind] for kind in kinds]


def parameter_types(function: object) -> list[Any]:
    """As classes, or as their names where annotations are postponed."""
    annotations = getattr(function, "__annotations__", {})
    return [kind for name, kind in annotations.items() if name != "return"]
