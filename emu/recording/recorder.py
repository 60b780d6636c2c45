"""Saving a session as it runs: its steps, answers, digests, events and tools' effects."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, Literal

from emu.errors import Fault, ToolError, UsageError
from emu.instrument.context import Context
from emu.instrument.events import EventFanOut
from emu.instrument.guest import Machine, Program
from emu.instrument.image import Instruction
from emu.instrument.instrumentation import Wiring
from emu.instrument.journal import Answer, Journal
from emu.instrument.probes import Call, Place
from emu.instrument.runs import Runs
from emu.instrument.steps import Step, encode
from emu.instrument.tracefile import effects
from emu.instrument.tracefile.checks import checks_of
from emu.instrument.tracefile.events import EventSaver
from emu.instrument.tracefile.plain import MAX_NESTING, NOT_PLAIN, check_shape, new_packer
from emu.recording.checkpoints import Checkpoints
from emu.recording.file import TraceFile


class Recorder(Journal):
    """Stands between a machine and the journal that it would have had, which may be a replay's."""

    active = True
    _checkpoints: Checkpoints | None = None

    def __init__(self, file: TraceFile, program: Program, wiring: Wiring) -> None:
        self._file, self._inner = file, wiring
        self.replaying = wiring.journal.replaying
        self._machine: Machine | None = None
        self._sites: dict[tuple[object, ...], int] = {}
        self._counted = 0
        self._unfinished: Runs | None = None
        self._interrupted = False
        names = (wiring.hidden.get(name, name) for name in wiring.tools)
        file.start_run(program, list(dict.fromkeys(names)))
        saver = EventSaver(file.writer, self._invocation)
        self.wiring = wiring._replace(
            journal=self,
            events=EventFanOut([saver, wiring.events]) if wiring.events.keeps else saver,
            wrap=self._watch_effects,
            on_edit=self._save_edit,
        )

    def begin(self, machine: Machine, returns: Counter[int]) -> None:
        """`returns` is the session's count of results."""
        self._machine, self._checkpoints = machine, Checkpoints(machine, self._file.writer, returns)
        machine.host.instrumentation.listeners.append(self._save_checks)
        self._file.save_settings(machine.settings)

    def enter(self, entry_point: str) -> None:
        self._break_stretch()
        self._add("journal", ("entry", entry_point))

    def mark(self, what: Literal["snapshot", "restore"], slot: int) -> None:
        self.save_state()
        self._break_stretch()
        self._add("journal", (what, slot))

    def step(self, step: Step) -> None:
        checkpoints = self._checkpoints if step.invocations > 0 else None
        self.save_state(checkpoints)
        try:
            size = self._add("journal", ("step", encode(step)))
        except NOT_PLAIN as error:
            raise UsageError(f"a traced session's inputs must be plain data: {error}") from None
        if checkpoints:
            checkpoints.count(size)
        else:
            self._break_stretch()

    def failed(self, error: BaseException) -> None:
        self._break_stretch()
        if not isinstance(error, Exception):
            self.interrupt()
        elif not isinstance(error, Fault) and not self._file.writer.failure:
            self._add("journal", ("failed", f"{type(error).__name__}: {error}"))

    def ask(self, question: str, answer: Callable[[], Answer]) -> Answer:
        given = self._inner.journal.ask(question, answer)
        self._add("journal", ("answer", question, given))
        return given

    def interrupt(self) -> None:
        """No rerun can stop where Ctrl-C did, so what it needs is saved no further."""
        self._interrupted, self._file.complete = True, False

    def save_state(self, checkpoints: Checkpoints | None = None) -> None:
        if self._machine:
            instrumentation = self._machine.host.instrumentation
            instrumentation.flush()
            self._save_unfinished()
            if checkpoints and not (self._interrupted or self._sites):
                checkpoints.consider(instrumentation.invocations)
            self._add("journal", ("state", instrumentation.invocations, self._machine.digest()))

    def save_report(self, report: dict[str, Any], rendered: Mapping[str, str], status: int) -> None:
        record = {"report": report, "rendered": rendered, "status": status}
        try:
            self._file.writer.write("report", {**record, "complete": not self._interrupted})
        except NOT_PLAIN:
            for name, result in report["tools"].items():
                _check_plain(name, result)
            raise

    def _invocation(self) -> int:
        return self._machine.invocation if self._machine else 0

    def _add(self, stream: str, entry: Any) -> int:
        return 0 if self._interrupted else self._file.writer.add(stream, entry)

    def _break_stretch(self) -> None:
        if self._checkpoints:
            self._checkpoints.start_again()

    def _save_checks(self, runs: Runs) -> None:
        if runs.first != self._counted:  # Ctrl-C came while a batch was being announced
            self.interrupt()
        self._save_unfinished()
        if runs.values:
            for check in checks_of(runs):
                self._add("checks", check)
        else:
            self._unfinished = runs  # held back, since it may turn out to have been interrupted
        self._counted = runs.first + len(runs.instructions)

    def _save_unfinished(self) -> None:
        runs, self._unfinished = self._unfinished, None
        for check in checks_of(runs) if runs else ():
            self._add("checks", check)

    def _number(self, site: tuple[object, ...]) -> int:
        if site not in self._sites:
            self._sites[site] = len(self._sites)
            self._add("sites", site)
        return self._sites[site]

    def _save_edit(self, tool: str, ins: Instruction, code: bytes) -> None:
        self._inner.on_edit(tool, ins, code)
        self._number((self._inner.hidden.get(tool, tool), "code", ins.pc, ins.raw, code))

    def _watch_effects(self, call: Call, tool: str, place: Place, pc: int) -> Call:
        site = (self._inner.hidden.get(tool, tool), place.name.lower(), pc)

        def save(context: Context, effect: effects.Effect) -> None:
            count, *skips = effects.moment(context)
            effects.apply(context, effect)
            self._add("effects", (self._number(site), self._invocation(), count, effect, *skips))

        inner = self._inner.wrap(call, tool, place, pc) if self._inner.wrap else call
        return effects.intercept(inner, save)


def _check_plain(tool: str, result: Any) -> None:
    try:
        check_shape(new_packer().pack(result), MAX_NESTING - 3)  # as deep as it is in a record
    except NOT_PLAIN as error:
        raise ToolError(f"tool {tool}: its result must be plain data: {error}") from None
