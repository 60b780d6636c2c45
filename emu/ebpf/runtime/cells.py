"""The words of state that generated code and Python share, and how a place in a run is named."""

from enum import IntEnum

from emu.ebpf.isa.table import STACK_ARGUMENTS
from emu.jit import array, u64

MAX_CALL_FRAMES = 32
MAX_TAIL_CALLS = 33
# A program that a tail call starts gets as many frames of its own.
STACK_FRAMES = MAX_CALL_FRAMES * (MAX_TAIL_CALLS + 1)
MUTABLE_REGISTERS = 10

(
    # Reset for each invocation.
    INVOCATION,
    CLOCK,
    TAIL_CALLS,
    DEPTH_LIMIT,
    ARGUMENT_1,
    ARGUMENT_2,
    # Where the run is. Generated code publishes these before a call that may ask.
    SITE,
    COUNT,
    DEPTH,
    # What a tool asked of its context.
    STOP,
    SKIP,
    SKIP_VALUE,
    # Where the run ended early. The innermost frame writes them, as ABORT_SITE is still 0.
    ABORT_SITE,
    ABORT_COUNT,
    ABORT_DEPTH,
    ABORT_ADDRESS,
    # r0-r9, while a tool holds the context.
    REGISTERS,
) = range(17)
# By depth: the pc of the call that opened the frame, or'd with NO_RETURN if a helper made it.
CALLERS = REGISTERS + MUTABLE_REGISTERS
# By depth: r0-r9 as the frame was abandoned, for the probes on its routine's exit.
ABANDONED = CALLERS + STACK_FRAMES + 1
# By the callee's depth: its arguments past the fifth.
ARGUMENTS = ABANDONED + STACK_FRAMES * MUTABLE_REGISTERS
_TOTAL = ARGUMENTS + (STACK_FRAMES + 1) * STACK_ARGUMENTS

NO_RETURN = 1
THROWN = 2  # a frame that an exception has closed leaves this in its CALLERS cell


class Phase(IntEnum):
    """How far an instruction has got. A site is `pc | phase`."""

    ENTRY = 1  # the routine has been entered, and nothing of it counted
    BUDGET = 2  # its segment is being charged, and has not begun
    BEFORE = 3
    ACCESS = 4  # it is touching memory
    AFTER = 5
    LEFT = 6  # its routine has closed
    SKIPPED = 7  # its routine has closed without running

    @property
    def is_counted(self) -> bool:
        """Whether the segment's instructions and counts have been added."""
        return self not in (Phase.ENTRY, Phase.BUDGET, Phase.SKIPPED)


PHASE_MASK = 7


class Trap(Exception):
    """Generated code gave up; the abort cells say where, and the phase says why."""


def new_cells() -> memoryview:
    cells = array(u64, _TOTAL)
    cells[CALLERS] = NO_RETURN
    return cells
