"""What the user's views of maps share."""

from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

from emu.ebpf.api.steps import Do
from emu.ebpf.isa.integers import WORD
from emu.ebpf.maps.base import ANY, EXIST, NOEXIST, Map
from emu.ebpf.runtime import errno
from emu.errors import UsageError, unknown_name

_FLAGS = {"any": ANY, "noexist": NOEXIST, "exist": EXIST}
_REASONS = {
    errno.EEXIST: "the entry exists",
    errno.ENOENT: "there is no such entry",
    errno.EINVAL: "Linux does not allow that key, value or flag on this type of map",
}


class Refused(UsageError):
    """Linux would refuse this change, with the error number `errno`."""

    def __init__(self, message: str, number: int) -> None:
        super().__init__(f"{message} ({errno.NAMES[number]})")
        self.errno = number


SomeMap = TypeVar("SomeMap", bound=Map)


class MapView(ABC, Generic[SomeMap]):
    def __init__(self, map_: SomeMap, do: Do) -> None:
        self._map, self._do = map_, do
        self.name, self.type, self.max_entries = map_.name, map_.kind.name, map_.max_entries

    @abstractmethod
    def as_data(self) -> Any:
        """The content as plain data; None if there is nothing to show."""

    def __repr__(self) -> str:
        data = self.as_data()
        return f"<{self.type} {self.name}{'' if data is None else f': {data!r:.1000}'}>"

    def _refused(self, what: str, error: int, reason: str | None = None) -> Refused:
        reason = reason or _REASONS.get(-error, f"it is full, at max_entries {self.max_entries:,}")
        return Refused(f"map {self.name} refuses {what}: {reason}", -error)


def update_flags(flags: int | str) -> int:
    """A number, or a name such as "noexist" or "BPF_NOEXIST"."""
    if isinstance(flags, int):
        return flags & WORD
    name = str(flags).lower().removeprefix("bpf_")
    if name not in _FLAGS:
        raise UsageError(unknown_name("flag", flags, _FLAGS))
    return _FLAGS[name]
