"""What the meaning of an instruction is written in.

`Lanes` are 32 values with NumPy's operators, `astype` and `view`. A `Scalar` is one unsigned number
of 64 bits, or a truth. One emitter holds real arrays and acts each operation out; the other holds
names, and writes LLVM assembly. So Python never branches on either.

A shift must be shorter than its type, and a float must fit the integer that it is converted to.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy

from emu.agx.lanes.state import LANES, State
from emu.errors import Fault
from emu.instrument.probes import Call
from emu.instrument.storage import Buffer, Counter

Lanes: TypeAlias = Any
Scalar: TypeAlias = Any
Type: TypeAlias = "numpy.dtype[Any]"

BOOL, U32, I32, U64, I64, F32, F64 = map(numpy.dtype, ("?", "u4", "i4", "u8", "i8", "f4", "f8"))
EACH_LANE = tuple(range(LANES))


class LaneFault(Fault):
    """`lane` is the first that is at fault, where they differ."""

    lane: int | None = None


def unknown(what: str, hint: str | None = None) -> Fault:
    return LaneFault(f"{what} is not established", kind="instruction", hint=hint)


class Access(NamedTuple):
    """Each lane's elements of `size` bytes, counted from base + index * scale + offset."""

    region: int  # 0 where the address tells which buffer it is
    base: Lanes | Scalar
    is_uniform: bool  # whether `base` is a Scalar
    index: Lanes  # 32 bits, signed or not
    scale: int
    offset: int
    size: int
    elements: Sequence[int]

    @property
    def extent(self) -> int:
        return (self.elements[-1] + 1) * self.size

    def address(self, emit: "Emitter") -> Lanes:
        base = emit.lanes(self.base, U64) if self.is_uniform else self.base
        return base + (self.index.astype(I64) * self.scale + self.offset).view(U64)


class Emitter(ABC):
    """Masks are Scalars with a bit for each lane."""

    state: State
    interprets: bool  # if not, a Fault leaves the instruction to the emitter that does

    @abstractmethod
    def lanes(self, value: Scalar | float | tuple[int, ...], kind: Type) -> Lanes:
        """One value in every lane, or a constant for each."""

    @abstractmethod
    def where(self, condition: Lanes, chosen: Lanes, otherwise: Lanes) -> Lanes:
        """One of the two can be a Python number."""

    @abstractmethod
    def function(self, name: str, *arguments: Lanes) -> Lanes:
        """`sqrt`, `floor`, `ceil`, `trunc`, `rint`, or `fma` of 32-bit floats, as in IEEE 754."""

    @abstractmethod
    def permute(self, values: Lanes, sources: Sequence[int]) -> Lanes: ...

    @abstractmethod
    def pick(self, values: Lanes, sources: Lanes) -> Lanes: ...

    @abstractmethod
    def ballot(self, truths: Lanes) -> Scalar: ...

    @abstractmethod
    def truths(self, mask: Scalar) -> Lanes: ...

    @abstractmethod
    def number(self, value: Scalar) -> Scalar:
        """A truth as 0 or 1. A number stays as it is."""

    @abstractmethod
    def scalars(self, values: Lanes) -> Any:
        """Something to index with a lane from `each_lane`."""

    @abstractmethod
    def row(self, number: int) -> Lanes: ...

    @abstractmethod
    def set_row(self, number: int, values: Lanes) -> None: ...

    @abstractmethod
    def cell(self, number: Scalar) -> Scalar: ...

    @abstractmethod
    def set_cell(self, number: Scalar, value: Scalar) -> None: ...

    @abstractmethod
    def shared(self, number: int) -> Scalar: ...

    @abstractmethod
    def host_word(self, words: memoryview) -> Scalar:
        """The first of them, as it is when this runs."""

    @abstractmethod
    def require(self, truths: Lanes, mask: Scalar, fault: Fault) -> None:
        """Fault unless it holds in each of these lanes. It precedes an instruction's effects."""

    @abstractmethod
    def check_store(self, access: Access, mask: Scalar) -> None:
        """Fault now if `store` would."""

    @abstractmethod
    def load(self, access: Access, mask: Scalar) -> list[Lanes]:
        """Each element, in 32 bits."""

    @abstractmethod
    def store(self, access: Access, values: Sequence[Lanes], mask: Scalar) -> None:
        """Where lanes store to one place, the lowest wins."""

    @abstractmethod
    def when(self, condition: Scalar) -> Iterator[None]:
        """`for _ in emit.when(condition)` is an `if`. No value outlives its body."""

    @abstractmethod
    def each_lane(self, mask: Scalar) -> Iterator[Scalar]:
        """The same for a loop, from the lowest lane up."""

    @abstractmethod
    def count_instruction(self) -> None: ...

    @abstractmethod
    def mark_begun(self) -> None: ...

    @abstractmethod
    def go_to(self, pc: Scalar) -> None: ...

    @abstractmethod
    def leave(self, status: int, pc: int) -> None:
        """Let another SIMD group run."""

    @abstractmethod
    def count(self, counter: Counter, amount: int, times: Scalar = 1) -> None: ...

    @abstractmethod
    def record(self, buffer: Buffer, row: Sequence[Scalar]) -> None: ...

    @abstractmethod
    def call(self, probe: Call, arguments: Sequence[object]) -> None:
        """With a Scalar for each of its expressions."""


def sum_to_odd(emit: Emitter, a: Lanes, b: Lanes) -> Lanes:
    """Of doubles. The last bit is set if any were lost, so rounding it is rounding just once."""
    total = a + b
    from_b = total - a
    error = (a - (total - from_b)) + (b - from_b)
    bits = total.view(U64)
    is_rounded_up = (error < 0.0) != (total < 0.0)
    return emit.where(abs(error) > 0.0, (bits - is_rounded_up.astype(U64)) | 1, bits).view(F64)
