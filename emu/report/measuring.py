"""Replaying a trace under the tools that a report draws on."""

import collections
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from emu.instrument.image import Image, Instruction, Routine
from emu.instrument.instruction import BRANCH
from emu.instrument.paths.counts import InstructionCounts
from emu.instrument.paths.effects import Effects
from emu.instrument.probes import IPoint
from emu.instrument.storage import Counter
from emu.instrument.tool import Binding, Tool
from emu.instrument.tracefile.chunks import TraceCut
from emu.instrument.tracefile.reader import TraceReader
from emu.jit import Record
from emu.replaying.session import Replay, replay
from emu.report.choice import choose_routines
from emu.report.costs import CostSpread
from emu.report.registers import RegisterTool
from emu.toolbox import ToolSpec
from emu.tools import coverage, profile
from emu.views.counts import Counts, by_pc
from emu.views.text import Data


class Profile(profile.Profile):
    """It also gives the page its counts of instructions and jumps."""

    def __init__(self) -> None:
        super().__init__()
        self.images: list[Image] = []
        self.taken = InstructionCounts(self, IPoint.TAKEN_BRANCH, _has_edge)

    def on_image(self, image: Image) -> None:
        super().on_image(image)
        self.images.append(image)

    def by_routine(self, costs: collections.Counter[Instruction]) -> list[Data]:
        self.executed = costs
        return super().by_routine(costs)

    def by_call(self) -> list[Data]:
        """The page has the tree, and no table of call sites."""
        return []


class Coverage(coverage.Coverage):
    def count_entries(self, routine: Routine, entries: Counter) -> None:
        """The page asks only whether a routine ran."""


def _has_edge(ins: Instruction) -> bool:
    return ins.target is not None and ins.is_branch


class Measured:
    """One saved run. `results` has the bundled tools' results, by name."""

    def __init__(
        self,
        session: Replay,
        census: Profile,
        costs: CostSpread,
        registers: RegisterTool | None,
        runs: int,
    ) -> None:
        """`runs` is how many the page has."""
        executed, taken = census.executed, census.taken.totals()
        self.report, self.costs = session.report(), costs
        self.counts = Counts(by_pc(executed), by_pc(taken))
        costs._emu = Binding()  # so that it does not keep the guest alive
        self.results: Mapping[str, Data] = self.report["tools"]
        self.program: str = self.report["program"] or ""
        self.is_named = session.saved.report is not None  # else `--prog` cannot choose it
        self.kind = session.program.kind
        self._own = [image for image in census.images if image.is_main] or [session.image]
        self.image = self._own[0]
        self.fault: Data | None = self.report.get("fault_details")
        by_place = {(image.name, r.pc): r for image in census.images for r in image.routines}
        entries = (entry for entry in self.results["profile"]["routines"] if not entry["inlined"])
        # The profile's entry for each routine that ran, hottest first.
        self.ran = {by_place[entry["image"], entry["pc"]]: entry for entry in entries}
        self.idle = self._idle(is_alone=runs == 1)
        self.listed, self.left_out = choose_routines([*self.ran], self.idle, self.fault, runs)
        _let_go(census)
        self.dead_writes = registers.dead if registers else []
        # What the page's scripts know of registers, for each listed routine.
        self.registers = registers.describe(self.listed) if registers else []
        if registers:
            _let_go(registers)
        # The branches that went one way only, the commonest first, and whether that was to jump.
        branches = [ins for ins in executed if ins.operation.flow is BRANCH]
        self.one_way = [
            (ins, times, bool(jumps))
            for ins in branches
            if (jumps := taken.get(ins, 0)) in (0, times := executed[ins])
        ]
        self.one_way.sort(key=lambda branch: (-branch[1], branch[0].pc))

    def own_routine_at(self, pc: int) -> Routine | None:
        """None in a library."""
        return next(filter(None, (image.routine_at(pc) for image in self._own)), None)

    @property
    def has_values(self) -> bool:
        """A shader has them when it ran on a grid."""
        return self.image.architecture.has_values or "grid" in self.report

    def _idle(self, is_alone: bool) -> list[Routine]:
        """The file's routines that never ran; beside other runs, only those within reach."""
        idle = [r for image in self._own for r in image.routines if r not in self.ran]
        if is_alone:
            return idle
        unreached, pending = {routine.name: routine for routine in idle}, list(self.ran)
        for routine in pending:
            named = (ins.symbol for ins in routine.instructions)
            pending += (unreached.pop(name) for name in named if name and name in unreached)
        return pending[len(self.ran) :]

    def rows(self, tool: str, key: str) -> list[Data]:
        """A list in a tool's result; empty if that tool was left out."""
        rows: list[Data] = self.results[tool][key] if tool in self.results else []
        return rows


def _let_go(tool: Tool) -> None:
    """Free what its analyses hold now, for the next stage to use. They are in cycles."""
    for analysis in tool._emu.analyses:
        for part in vars(analysis).values():
            if isinstance(part, Record | Effects):
                vars(part).clear()
        vars(analysis).clear()


def measure(
    trace: TraceReader,
    program: str | None,
    registers: bool,
    progress: Callable[[float | None], object],
) -> Iterator[Measured]:
    """Each run in turn, and as much as there is of one that is cut short."""
    own: list[tuple[Profile, CostSpread, RegisterTool | None]] = []

    runs = len(trace.select_runs(program))

    def fresh_tools() -> list[ToolSpec]:
        own.append((Profile(), CostSpread(), RegisterTool() if registers else None))
        return [*filter(None, own[-1]), Coverage()]

    with suppress(TraceCut):
        for session in replay(trace, fresh_tools, program=program, progress=progress):
            if session.interrupted and session.saved.complete:
                continue  # by Ctrl-C, which the replay raises next
            yield Measured(session, *own.pop(), runs)
