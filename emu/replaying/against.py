"""Giving a saved run's start state and inputs to another build, and comparing each invocation."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from os.path import basename
from typing import Any, NamedTuple, NoReturn

from emu import guests
from emu.errors import GATE_FAILED, Fault, UsageError
from emu.instrument.guest import Program
from emu.instrument.instrumentation import Wiring
from emu.instrument.journal import Journal
from emu.instrument.paths.counts import InstructionCounts
from emu.instrument.results import Data, paragraphs, top_table
from emu.instrument.runs import Run
from emu.instrument.steps import Step
from emu.instrument.tool import Tool
from emu.instrument.tracefile.reader import SavedProgram, SavedRun, TraceReader
from emu.replaying.session import Replay
from emu.session import Session, Snapshot
from emu.toolbox import ToolSpec

MAX_LISTED_CHANGES = 10
_AT_ONCE = 2048  # invocations that one build runs ahead of the other
_MOST_FUNCTIONS = 20


class _Outcome(NamedTuple):
    number: int
    value: int | None
    packet: bytes | None
    verdict: str

    def as_data(self) -> Data:
        return {"value": self.value, "verdict": self.verdict}


class _Outcomes(Tool):
    def __init__(self) -> None:
        self.counts, self.ended = InstructionCounts(self), list[_Outcome]()

    def on_end(self, run: Run) -> None:
        verdict = f"fault: {run.fault.reason}" if run.fault else self.verdict(run) or str(run.value)
        self.ended.append(_Outcome(run.index, run.value, run.packet, verdict))

    def finish(self) -> Counter[str]:
        costs: Counter[str] = Counter()
        for ins, count in self.counts.totals().items():
            costs[ins.function] += count
        return costs


class _NoAnswers(Journal):
    def ask(self, question: str, answer: Callable[[], Any]) -> NoReturn:
        raise UsageError(
            f"--against: the saved run got {question} from outside, such as from a mock that is a "
            "function, and that answer fits its own build alone"
        )


class Comparison(Session):
    """The new build's session, which tools watch."""

    def __init__(
        self,
        build: str,
        trace: TraceReader,
        saved: SavedRun,
        tools: Iterable[ToolSpec],
        engine: str,
        only: int | None,
        **options: Any,
    ) -> None:
        if saved.sites:
            raise UsageError(
                f"--against: tool {saved.sites[0].tool} changed the saved run at places in its "
                "own build; save a run without it"
            )
        self._old, self._new, self._only = _Outcomes(), _Outcomes(), only
        self._baseline = baseline = _Baseline(self, trace, [self._old], engine, saved.index, only)
        program = _with_build(saved.program, baseline.program.isa, build)
        program.revision = baseline.program.revision  # emu's own changes are not the build's
        if program.kind != baseline.program.kind or program.owns_standard_streams:
            raise UsageError(
                f"--against compares two builds of an eBPF program or shader, not "
                f"{baseline.program.kind} with {program.kind}"
            )
        super().__init__(program, tools, engine, **options, **(saved.settings or {}))
        self._build = build
        self.changed, self._changes = 0, list[Data]()
        name = saved.report and saved.report["program"]
        self._which = ["--prog", name] if len(trace.runs) > 1 and name else []
        self._which.append(f"./{trace.path}" if trace.path.startswith("-") else trace.path)

    @property
    def status(self) -> int:
        return GATE_FAILED if self.changed else super().status

    def compare(self) -> None:
        with self._baseline as baseline:
            while not baseline.ended:
                baseline.advance(baseline.position + _AT_ONCE)

    def follow(self, step: Step, invocations: int) -> None:
        """Do what the saved build just did. A fault ends only its own invocation."""
        left: Step | None = step
        if invocations < step.invocations:
            left = step.split(invocations)[0] if invocations else None
        while left:
            start = self._instrumentation.invocations
            try:
                self.machine.do(left)
            except Fault as fault:
                self._fault = self._fault or fault
            done = self._instrumentation.invocations - start
            left = left.split(done)[1] if 0 < done < left.invocations else None
        for old, new in zip(self._old.ended, self._new.ended, strict=True):
            if (old.value, old.packet) != (new.value, new.packet):
                self.changed += 1
                if self.changed <= MAX_LISTED_CHANGES:
                    self._changes.append(self._change(old, new))
        del self._old.ended[:], self._new.ended[:]

    def report(self) -> Data:
        return super().report() | self._differences()

    def rendered(self) -> dict[str, str]:
        return super().rendered() | {"against": _render(self._differences())}

    def _differences(self) -> Data:
        old, new = self._old.finish(), self._new.finish()
        names = sorted(old.keys() | new.keys(), key=lambda n: (-abs(new[n] - old[n]), n))

        def cost(before: int, after: int) -> Data:
            return {"old": before, "new": after, "change": after - before}

        functions = [{"name": name, **cost(old[name], new[name])} for name in names]
        total = {**cost(old.total(), new.total()), "functions": functions}
        return {"changed": self.changed, "changes": self._changes, "cost": total}

    def _change(self, old: _Outcome, new: _Outcome) -> Data:
        def command(*flags: str) -> str:
            words = ["emu", "replay", *flags, "-t", "explain", "--only", str(old.number)]
            return shlex.join([*words, *self._which])

        return {
            "invocation": old.number,
            "packet_differs": old.packet != new.packet,
            "old": {**old.as_data(), "explain": command()},
            "new": {**new.as_data(), "explain": command("--against", self._build)},
        }

    def _wire(self, wiring: Wiring) -> Wiring:
        tools = {**wiring.tools, "against (outcomes)": self._new}
        return wiring._replace(tools=tools, journal=_NoAnswers(), only=self._only)


class _Baseline(Replay):
    """The saved build, which leads."""

    _needs_every_step = True

    def __init__(
        self,
        follower: Comparison,
        trace: TraceReader,
        tools: Iterable[ToolSpec],
        engine: str,
        run: int,
        only: int | None,
    ) -> None:
        super().__init__(trace, tools, engine, run=run, only=only)
        self._follower, self._twins = follower, dict[int, Snapshot]()

    def _do(self, step: Step) -> None:
        start, adopted = self.position, self._follower.machine.adopt(step, self.machine)
        try:
            super()._do(step)
        except Fault:
            self._follower.follow(adopted, self.position - start)
            raise
        self._follower.follow(adopted, self.position - start)

    def _enter(self, entry_point: str) -> None:
        super()._enter(entry_point)
        self._follower._enter(self._follower.program.find_entry_point(entry_point))

    def _take_snapshot(self) -> Snapshot:
        snapshot = super()._take_snapshot()
        self._twins[snapshot._slot] = self._follower._take_snapshot()
        return snapshot

    def _restore(self, snapshot: Snapshot) -> None:
        super()._restore(snapshot)
        self._follower._restore(self._twins[snapshot._slot])


def compare(
    trace: TraceReader,
    build: str,
    tools: Iterable[ToolSpec] = (),
    engine: str = "auto",
    *,
    only: int | None = None,
    program: str | None = None,
    **options: Any,
) -> Iterator[Comparison]:
    """Each run of a trace, or those of `program`, on another build."""
    trace.check_complete()  # half a comparison would pass for a whole one
    for run in trace.select_runs(program, only):
        with Comparison(build, trace, run, tools, engine, only, **options) as session:
            session.compare()
        yield session


def _with_build(saved: SavedProgram, isa: str | None, build: str) -> Program:
    """Of several objects, it takes the place of those that have its file's name."""
    new, files = guests.load(build, isa), [(saved.name, saved.data), *saved.others]
    if not saved.others:
        return new
    if (own := basename(build)) not in (names := [basename(name) for name, _ in files]):
        raise UsageError(
            f"--against: call the new build as the one it replaces: {', '.join(names)}"
        )
    return guests.load_together(
        [new if basename(name) == own else guests.load(data, isa, name) for name, data in files]
    )


def _render(differences: Data) -> str:
    changed, cost = differences["changed"], differences["cost"]
    lines = [f"{changed:,} invocation{'' if changed == 1 else 's'} changed"]
    for change in differences["changes"]:
        old, new = change["old"], change["new"]
        packet = ", and the packet differs" * change["packet_differs"]
        lines.append(
            f"invocation {change['invocation']}: {old['verdict']} -> {new['verdict']}{packet}"
        )
        lines += (f"  was: {old['explain']}", f"  now: {new['explain']}")
    if more := changed - len(differences["changes"]):
        lines.append(f"... and {more:,} more")
    rows = ([f["old"], f["new"], f["change"], f["name"]] for f in cost["functions"] if f["change"])
    return paragraphs(
        "\n".join(lines),
        f"cost: {cost['old']:,} -> {cost['new']:,} instructions ({cost['change']:+,})",
        top_table(["old", "new", "change", "function"], rows, _MOST_FUNCTIONS),
    )
