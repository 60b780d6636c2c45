"""Which routines a page has room to list."""

from emu.instrument.image import Routine
from emu.views.text import Data

MAX_LISTED_INSTRUCTIONS = 120_000  # in one run's routines that ran
MAX_IDLE_INSTRUCTIONS = 25_000  # in the routines that never ran, over all runs


def choose_routines(
    ran: list[Routine], idle: list[Routine], fault: Data | None, runs: int
) -> tuple[list[Routine], list[Routine]]:
    """Those to list, a fault's first and then the hottest; and those that there is no room for."""
    frames = [frame["pc"] for frame in fault["call_stack"]] if fault else []
    at_fault = [r for pc in frames for r in ran if 0 <= pc - r.pc < r.size]
    listed: list[Routine] = []
    left_out: list[Routine] = []
    for routines, room in (
        (list(dict.fromkeys(at_fault + ran)), MAX_LISTED_INSTRUCTIONS),
        (idle, MAX_IDLE_INSTRUCTIONS // runs),
    ):
        for routine in routines:
            if room > 0 and (length := _length(routine, room)) <= room:
                room -= length
                listed += [routine] if length else []
            else:
                left_out.append(routine)
    return listed, left_out


def _length(routine: Routine, room: int) -> int:
    """One that is sure to fit will be decoded anyway."""
    return len(routine.instructions if routine.size <= room else routine.outline()[0])
