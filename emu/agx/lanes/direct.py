"""The emitter that acts each operation out, on NumPy's arrays. It alone raises faults."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy

from emu.agx.lanes import state as at
from emu.agx.lanes.emitter import (
    EACH_LANE,
    F32,
    F64,
    U32,
    Access,
    Emitter,
    LaneFault,
    Lanes,
    Scalar,
    Type,
    sum_to_odd,
)
from emu.agx.lanes.state import LANES, OFFSET_BITS, State
from emu.errors import Fault
from emu.instrument.probes import Call
from emu.instrument.storage import Buffer, Counter

_BITS = 1 << numpy.arange(LANES, dtype=numpy.uint64)
_OFFSET = (1 << OFFSET_BITS) - 1
_SPACES = {at.THREADGROUP_REGION: "threadgroup memory", at.STACK_REGION: "the stack"}


class Direct(Emitter):
    interprets = True

    def __init__(self, state: State) -> None:
        self.state, self.budget = state, 0
        self.select(0)

    def select(self, group: int) -> None:
        self.group, self.rows = group, self.state.rows[group]
        self.cells = self.state.cells[group * at.GROUP_CELLS :][: at.CELLS]

    def lanes(self, value: Scalar | float | tuple[int, ...], kind: Type) -> Lanes:
        return numpy.full(LANES, value, kind)

    def where(self, condition: Lanes, chosen: Lanes, otherwise: Lanes) -> Lanes:
        return numpy.where(condition, chosen, otherwise)

    def function(self, name: str, *arguments: Lanes) -> Lanes:
        if name != "fma":
            return getattr(numpy, name)(*arguments)
        a, b, c = (argument.astype(F64) for argument in arguments)
        return sum_to_odd(self, a * b, c).astype(F32)

    def permute(self, values: Lanes, sources: Sequence[int]) -> Lanes:
        return values.take(sources)

    pick = permute

    def ballot(self, truths: Lanes) -> Scalar:
        return int(_BITS.dot(truths))

    def truths(self, mask: Scalar) -> Lanes:
        return (_BITS & mask).astype(bool)

    def number(self, value: Scalar) -> Scalar:
        return int(value)

    def scalars(self, values: Lanes) -> Any:
        return values.tolist()

    def row(self, number: int) -> Lanes:
        return self.rows[number].copy()

    def set_row(self, number: int, values: Lanes) -> None:
        numpy.copyto(self.rows[number], values, "no")

    def cell(self, number: Scalar) -> Scalar:
        return self.cells[number]

    def set_cell(self, number: Scalar, value: Scalar) -> None:
        self.cells[number] = value

    def shared(self, number: int) -> Scalar:
        return self.state.shared[number]

    def host_word(self, words: memoryview) -> Scalar:
        return words[0]

    def require(self, truths: Lanes, mask: Scalar, fault: Fault) -> None:
        if failing := mask & ~self.ballot(truths):
            if isinstance(fault, LaneFault):
                fault.lane = next(self.each_lane(failing))
            raise fault

    def check_store(self, access: Access, mask: Scalar) -> None:
        self._locate(access, mask, "store")

    def load(self, access: Access, mask: Scalar) -> list[Lanes]:
        loaded = [numpy.zeros(LANES, U32) for _ in access.elements]
        for memory, lanes, places in self._locate(access, mask, "load"):
            for values, element in zip(loaded, access.elements, strict=True):
                values[lanes] = memory[places + element]
        return loaded

    def store(self, access: Access, values: Sequence[Lanes], mask: Scalar) -> None:
        for memory, lanes, places in self._locate(access, mask, "store"):
            for some, element in zip(values, access.elements, strict=True):
                memory[places[::-1] + element] = some[lanes[::-1]]

    def _locate(self, access: Access, mask: int, verb: str) -> list[tuple[Any, Any, Any]]:
        """For each region: its elements, the lanes that are in it, and the first of each."""
        state, size, found = self.state, access.size, []
        lanes = numpy.flatnonzero(_BITS & mask)
        addresses = access.address(self)[lanes]
        regions, offsets = addresses >> OFFSET_BITS, addresses & _OFFSET
        wrong = (offsets & size - 1).astype(bool)
        for region in set(regions.tolist()):
            inside = regions == region
            if region not in state.regions or access.region != region * (region > at.SLOTS):
                wrong |= inside
                continue
            data = state.writable(region) if verb == "store" else state.regions[region]
            wrong |= inside & (offsets + access.extent > len(data))
            memory = data[: len(data) // size * size].view(f"<u{size}")
            found.append((memory, lanes[inside], offsets[inside] // size))
        if wrong.any():
            fault = self._misplaced(access, int(addresses[wrong][0]), verb)
            fault.lane = int(lanes[wrong][0])
            raise fault
        return found

    def _misplaced(self, access: Access, address: int, verb: str) -> LaneFault:
        nearest = address + (1 << OFFSET_BITS - 1) >> OFFSET_BITS
        region, what = access.region or nearest, f"a {verb} of {access.extent} bytes"
        if not access.region and (region > at.SLOTS or region not in self.state.regions):
            return LaneFault(
                f"{what} at {address:#x} is in no buffer",
                kind="memory",
                hint="give the base's uniforms a buffer, not a number: slot k is at u(2k)..u(2k+1)",
            )
        offset, size = address - (region << OFFSET_BITS), len(self.state.regions[region])
        name = _SPACES.get(region, f"buffer {region - 1}")
        if 0 <= offset <= size - access.extent:
            reason = f"of {name} is not aligned to its elements of {access.size}"
        else:
            reason = f"is outside {name}, which has {size:,} bytes"
        return LaneFault(f"{what} at offset {offset:,} {reason}", kind="memory")

    def when(self, condition: Scalar) -> Iterator[None]:
        if condition:
            yield

    def each_lane(self, mask: Scalar) -> Iterator[Scalar]:
        return (lane for lane in EACH_LANE if mask >> lane & 1)

    def count_instruction(self) -> None:
        if self.cells[at.COUNT] >= self.budget:
            raise LaneFault(
                f"a SIMD group's budget of {self.budget:,} instructions is used up",
                kind="budget",
                hint="raise --max-instructions, if the shader is meant to run so long",
            )
        self.cells[at.COUNT] += 1

    def mark_begun(self) -> None:
        """The interpreter is never left in the middle of an instruction."""

    def go_to(self, pc: Scalar) -> None:
        self.cells[at.PC] = pc

    def leave(self, status: int, pc: int) -> None:
        self.cells[at.STATUS], self.cells[at.PC] = status, pc

    def count(self, counter: Counter, amount: int, times: Scalar = 1) -> None:
        counter.base += amount * times

    def record(self, buffer: Buffer, row: Sequence[Scalar]) -> None:
        buffer.append(*row)

    def call(self, probe: Call, arguments: Sequence[object]) -> None:
        probe.function(*arguments)
