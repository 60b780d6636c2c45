"""Invocations: one packet with its tail calls, one shader walk or dispatch, or one process."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from emu.errors import Fault
from emu.jit import Array, array, compiled, u64, when_hot

_FEW = 64  # invocations, for which Python's own loops are the quicker


class Run:
    """One invocation. `packet` is the input at its start, and the output at its end.

    `value` is None until it ends, and stays None if it faulted, was stopped or computes no values.
    """

    __slots__ = ("fault", "index", "instructions", "packet", "program", "stopped", "value")
    buffers: Mapping[int, Any] = {}  # a shader's, by slot, as it left them

    def __init__(self, index: int, program: str, packet: bytes | None = None) -> None:
        self.index, self.program = index, program
        self.packet: bytes | Any = packet  # or None, which a user of packets need not rule out
        self.value: int | None = None
        self.fault: Fault | None = None
        self.stopped = False
        self.instructions = 0

    def __repr__(self) -> str:
        return f"<Run {self.index} of {self.program}: {self.value}>"


class Runs(NamedTuple):
    """Consecutive invocations, in bulk. How a run is cut into batches is up to the engine."""

    first: int
    instructions: Sequence[int]
    values: Sequence[int]  # empty when they gave none
    cut_short: Run | None = None  # one that faulted or was stopped is a batch of its own

    def extent(self) -> tuple[int, int, int]:
        """Of the counts of instructions: their sum, the least and the most."""
        counts: Any = self.instructions
        return (sum(counts), min(counts), max(counts)) if len(counts) < _FEW else _extent(counts)

    def count_values(self, into: Counter[int]) -> None:
        values: Any = self.values
        if len(values) >= _FEW:
            values = values[_count_small(values, small := array(u64, 16)) :]
            into.update({value: times for value, times in enumerate(small) if times})
        if len(values) == 1:
            into[values[0]] += 1
        else:
            into.update(values)


@when_hot
@compiled
def _extent(counts: Array[u64]) -> tuple[int, int, int]:
    total, least, most = 0, counts[0], 0
    for count in counts:
        total, least, most = total + count, min(least, count), max(most, count)
    return total, least, most


@when_hot
@compiled
def _count_small(values: Array[u64], times: Array[u64]) -> int:
    """Up to the first that has no place in `times`. Gives how many that was."""
    for n in range(len(values)):
        if values[n] >= len(times):
            return n
        times[values[n]] += 1
    return len(values)
