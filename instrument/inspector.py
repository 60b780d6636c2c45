"""What a debugger asks of a guest while a probe holds it, beyond what a Context gives."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from emu.errors import UsageError, unknown_name
from emu.instrument.image import Image


class Variable(NamedTuple):
    """`data` has None for each lost byte. One with an `address` may leave it to be read there."""

    name: str
    type: tuple[Any, int] | None  # a Btf, and an id in it
    size: int
    address: int | None = None
    data: tuple[int | None, ...] = ()
    register: str | None = None  # that holds all of it
    is_parameter: bool = False


class Scope(NamedTuple):
    """A frame to look in."""

    pc: int
    inlined: int  # how many of the calls that are inlined at `pc` lie further in
    depth: int  # of its routine's call, from 1 for the outermost
    registers: Mapping[str, int]  # empty in a caller's frame
    # The pc in that call that last wrote a byte, itself or through a call that it made.
    writer: Callable[[int], int | None] | None


class Inspector:
    """This base serves a guest with no variables, maps or threads."""

    def variables(self, scope: Scope, named: str | None = None) -> list[Variable]:
        """Parameters and locals, or those of one name. One that hides another comes first."""
        return []

    def globals(self, pc: int) -> list[Variable]:
        return []

    def find_type(self, name: str, pc: int) -> tuple[Any, int] | None:
        return None

    def packet(self) -> tuple[int, bytes] | None:
        """Its address and bytes."""
        return None

    @property
    def maps(self) -> Mapping[str, Any]:
        """As `Session.maps`."""
        return {}

    def keys(self, map: str) -> Iterable[tuple[str, bytes]] | None:
        """Each as text and as bytes; None if the map has no keys."""
        return None

    def key(self, map: str, key: int | str | bytes) -> bytes:
        raise UsageError(unknown_name("map", map, ()))

    def entry(self, map: str, key: bytes) -> Variable | None:
        return None

    def threads(self) -> dict[int, tuple[int, str]]:
        """By id, each live thread's process and name."""
        return {}

    def gdb_layout(self, isa: str) -> tuple[str, list[tuple[str, int]]]:
        """gdb's name for the processor, and the name and size of each register in its order."""
        raise UsageError("gdb debugs Linux programs; for this trace, leave out --gdb")

    def thread_registers(self, id: int) -> dict[str, int]:
        """All that a thread has, each in its full width."""
        return {}

    def shares(self, thread: int, process: int, address: int) -> bool:
        """Whether a thread has the same memory there as another process has."""
        return False

    def call_site(self, thread: int, depth: int) -> int | None:
        """The pc of the open call that the running thread made at that depth, if it is known."""
        return None

    def stack_floor(self, thread: int, depth: int) -> int:
        """The least stack pointer with which the running thread can come back to that depth."""
        return 0

    def fresh_starts(self, image: Image) -> Iterable[int]:
        """Where control can go on once every open call has been dropped."""
        return ()
