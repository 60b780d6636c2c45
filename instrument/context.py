"""The live guest, as a probe that asked for `Arg.CONTEXT` sees it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from emu.errors import ToolError, unknown_name
from emu.instrument.args import WORD_MASK
from emu.instrument.image import Inlined, SourceLine


class Frame(NamedTuple):
    routine: str
    pc: int
    source: SourceLine | None = None
    inlined: tuple[Inlined, ...] = ()

    @property
    def places(self) -> list[str]:
        """A backtrace's lines for it: each inlined function, the innermost first, then its own."""
        names = [*(f"{call.name}, inlined" for call in self.inlined), self.routine]
        sources = [self.source, *(call.call for call in self.inlined)]
        return [
            f"{name} at {self.pc:#x}" + (f" ({source})" if source else "")
            for name, source in zip(names, sources, strict=True)
        ]

    def __str__(self) -> str:
        return " in ".join(self.places)


class Transfer(NamedTuple):
    """Guest memory that a helper or system call read or wrote."""

    address: int
    data: bytes
    is_write: bool

    @property
    def size(self) -> int:
        return len(self.data)


class Context(ABC):
    """Valid during the call that received it."""

    @property
    @abstractmethod
    def pc(self) -> int: ...

    @property
    @abstractmethod
    def instructions(self) -> int:
        """How many instructions this invocation has begun, the current one included."""

    @property
    def skips(self) -> int:
        """Tells apart the moments between which `instructions` stands still.

        A skipped callback runs no instruction, so a guest with callbacks counts the skips so far.
        """
        return 0

    @property
    @abstractmethod
    def call_stack(self) -> Sequence[Frame]:
        """The innermost frame first."""

    @property
    def depth(self) -> int:
        """The length of `call_stack`, which a guest may know more quickly."""
        return len(self.call_stack)

    @property
    def registers(self) -> Registers:
        return Registers(self)

    @property
    @abstractmethod
    def register_names(self) -> Sequence[str]: ...

    @abstractmethod
    def get_register(self, name: str) -> int: ...

    @abstractmethod
    def set_register(self, name: str, value: int) -> None: ...

    @property
    def active_mask(self) -> int:
        """A bit for each lane that runs this instruction."""
        return 1

    def lanes(self, name: str) -> list[int]:
        """A register in every lane, active or not."""
        return [self.registers[name]]

    def vector(self, name: str) -> bytes:
        """All of a vector register, its lowest byte first."""
        raise ToolError("this guest has no vector registers; test architecture.vector_registers")

    def set_vector(self, name: str, data: bytes) -> None:
        self.vector(name)

    @abstractmethod
    def read(self, address: int, size: int) -> bytes:
        """Guest memory. An address that the guest could not read is a ToolError."""

    @abstractmethod
    def write(self, address: int, data: bytes) -> None: ...

    @abstractmethod
    def stop(self) -> None:
        """End the run, without a fault, once every probe at this point has fired."""

    @abstractmethod
    def skip(self, value: int = 0) -> None:
        """Before a call, or at a routine's entry: give `value` instead of running the callee."""

    def read_string(self, address: int, limit: int = 4096) -> bytes:
        """The bytes up to the first NUL."""
        text = bytearray()
        while len(text) < limit and (byte := self.read(address + len(text), 1)) != b"\0":
            text += byte
        return bytes(text)


class Registers(Mapping[str, int]):
    """`context.registers`: read and write by name."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def __getitem__(self, name: str) -> int:
        return self._context.get_register(self._checked(name))

    def __setitem__(self, name: str, value: int) -> None:
        self._context.set_register(self._checked(name), value & WORD_MASK)

    def __contains__(self, name: object) -> bool:
        return name in self._context.register_names

    def __iter__(self) -> Iterator[str]:
        return iter(self._context.register_names)

    def __len__(self) -> int:
        return len(self._context.register_names)

    def _checked(self, name: str) -> str:
        if name not in self:
            raise ToolError(unknown_name("register", name, self))
        return name
