"""Invocations: one packet with its tail calls, one shader walk, or one process."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from emu.errors import Fault


class Run:
    """One invocation. `packet` is the input at its start, and the output at its end.

    `value` is None until it ends, and stays None if it faulted, was stopped or computes no values.
    """

    __slots__ = ("fault", "index", "instructions", "packet", "program", "stopped", "value")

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
