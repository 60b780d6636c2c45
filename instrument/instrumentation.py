"""A session's tools, as an engine drives them."""

from __future__ import annotations

import sys
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from io import IOBase
from typing import Any, NamedTuple
from weakref import WeakSet

from emu.errors import ToolError, unknown_name
from emu.instrument import placement
from emu.instrument.args import ArgKind
from emu.instrument.events import EventSink
from emu.instrument.image import Block, Image, Instruction, Routine, Trace
from emu.instrument.journal import Journal
from emu.instrument.plain_data import is_cyclic
from emu.instrument.probes import NO_PROBES, Call, IPoint, Place, Probe, Probeable, ProbeTable
from emu.instrument.probes import current_attacher as _current_attacher
from emu.instrument.runs import Run, Runs
from emu.instrument.threads import Thread
from emu.instrument.tool import Answers, Places, Tool
from emu.instrument.whole_values import WholeValues

_BATCH = 4096
Words = Iterable[int] | bytes  # numbers, or their 8 bytes each
_HOOKS = [name for name in vars(Tool) if name.startswith("on_")]

# Given the tool's name, the place and the pc, returns the call to attach instead.
CallWrapper = Callable[[Call, str, Place, int], Call]


class Wiring(NamedTuple):
    """What a machine is started with. Replay and recording each put themselves in between."""

    tools: Mapping[str, Tool]
    events: EventSink
    journal: Journal
    wrap: CallWrapper | None = None
    only: int | None = None
    hidden: Mapping[str, str] = {}  # tools of emu's own, and whose effects each repeats
    on_edit: Callable[[str, Instruction, bytes], object] = lambda tool, ins, code: None


class Instrumentation:
    """Runs the static hooks to fill `probes`, and tells tools and `listeners` of invocations.

    An engine reports each invocation in order: with `start` and `end`, or, unless
    `watches_each_run`, in bulk with `tally`. With `only` set, it fires probes in that invocation
    alone (see `watches`), but still reports them all; the others get `unwatched_probes`, which
    are those of the `hidden` tools, or where code is found as it runs, are shown to `unwatched`.
    """

    def __init__(self, wiring: Wiring, answers: Answers | None = None) -> None:
        self._wiring, self._others = wiring, WeakSet[Instrumentation]()
        self._unlimited, self.unwatched_probes = wiring.hidden, ProbeTable()
        self.tools, self.only, self._wrap = dict(wiring.tools), wiring.only, wiring.wrap
        self.events, self.probes = wiring.events, ProbeTable()
        self.answers = answers or Answers()
        for name, tool in self.tools.items():
            _check_hooks(name, tool)
            tool._emu.answers = self.answers
            tool._emu.name, tool._emu.events = name, wiring.events
        self.listeners: list[Callable[[Runs], object]] = []
        self.invocations = 0
        self.thread: Thread | None = None  # that is running, in a guest that has threads
        self._coroutines: dict[Thread | None, object] = {}
        self._on_start = [tool.on_start for tool in self._overriding("on_start")]
        self._on_end = self._overriding("on_end")
        self._on_runs = [tool.on_runs for tool in self._overriding("on_runs")]
        self.watches_each_run = bool(self._on_start or self._on_end)
        self._pending_instructions, self._pending_values = array("Q"), array("Q")
        # Lets an engine notice probes on code that it has already translated.
        self.on_attach: Callable[[int], object] | None = None
        self.has_probes = self.has_edits = False
        self._on_edit = wiring.on_edit
        self._new_code: dict[tuple[Image, int], bytes] = {}  # from each byte of a replacement on
        # Images that are shown as they run may share addresses, so each has its own of these.
        self._tables: dict[Image, ProbeTable] = {}
        self._seen: dict[Image, dict[int, bytes]] = {}
        self._trace_probes: ProbeTable | None = None
        self._unused_table = ProbeTable()
        self._trace_tests: list[Callable[[Sequence[Instruction]], object]] = []
        self._hooks = {
            hook: [
                (rank, name, getattr(tool, hook))
                for rank, (name, tool) in enumerate(self.tools.items())
                if _overrides(tool, hook)
            ]
            for hook in _HOOKS
        }
        self._rank, self._name = 0, ""

    def beside(self, tools: Mapping[str, Tool]) -> Instrumentation:
        """One for these and the hidden tools, with probes of its own. It only shows them code."""
        hidden = {name: self.tools[name] for name in self._unlimited}
        other = Instrumentation(self._wiring._replace(tools=hidden | {**tools}), self.answers)
        for image in self._tables:
            other.add_image(image, whole=False)
        self._others.add(other)
        return other

    @cached_property
    def unwatched(self) -> Instrumentation | None:
        return self.beside({}) if self._unlimited else None

    @property
    def places(self) -> list[Places] | None:
        """Where each tool attaches probes, if they all know."""
        known = [t._emu.places for t in self.tools.values() if t._emu.places is not None]
        return known if known and len(known) == len(self.tools) else None

    def add_image(self, image: Image, *, whole: bool = True) -> None:
        """Show an image to the tools. Unless `whole`, its traces follow through `add_trace`."""
        if not whole:
            self._tables[image], self._seen[image] = ProbeTable(), {}
            for other in self._others:
                other.add_image(image, whole=False)
        self._visit("on_image", (image,))
        tracing = [hook for _, _, hook in self._hooks["on_trace"]]
        self._trace_tests = [
            test for hook in tracing for test in getattr(hook, "trace_tests", lambda: [bool])()
        ]
        if self._hooks["on_routine"]:
            self._visit("on_routine", image.routines)
        if whole and tracing:
            self._visit("on_trace", [trace for r in image.routines for trace in r.traces])
        if whole and self._hooks["on_ins"]:
            self._visit("on_ins", list(image.instructions))

    @property
    def wants_traces(self) -> bool:
        """Whether `add_trace` would do anything, so that an engine can skip decoding."""
        return bool(self._overriding("on_trace") or self._overriding("on_ins"))

    def add_trace(self, code: Sequence[Instruction]) -> ProbeTable:
        """Show a block that was found while running. Traces may overlap, as in Pin.

        Probes from `on_trace` belong to this trace alone and are returned. Those from `on_ins`,
        which sees each instruction once, go to its image's table.
        """
        own = self._unused_table
        if [test for test in self._trace_tests if test(code)]:  # each may take note of it
            self._trace_probes = own
            try:
                self._visit("on_trace", (Trace((Block(code),)),))
            finally:
                self._trace_probes = None
        table = self._tables[image := code[0].routine.image]
        if self._hooks["on_ins"] or table.before or table.after or table.taken:
            seen = self._seen[image]
            fresh = [ins for ins in code if seen.get(ins.pc) != ins.raw]
            for ins in fresh:
                if ins.pc in seen:  # rewritten code does not inherit probes
                    for place in (Place.BEFORE, Place.AFTER, Place.TAKEN):
                        table.by_place[place].pop(ins.pc, None)
                seen[ins.pc] = ins.raw
            self._visit("on_ins", fresh)
        if not (own.before or own.after or own.taken):
            return NO_PROBES
        self._unused_table = ProbeTable()
        return own

    def probes_in(self, image: Image) -> ProbeTable:
        return self._tables.get(image, self.probes)

    def forget_image(self, image: Image) -> None:
        """Drop what was attached to code that is gone for good."""
        del self._tables[image], self._seen[image]
        for other in self._others:
            other.forget_image(image)

    def attach(self, target: Probeable, point: IPoint, probe: Probe) -> None:
        placement.check_probe(probe)
        for place, holder in placement.places(target, point):
            placed = probe
            if probe.kinds:
                placement.check_args(probe, place, holder)
                if self._wrap and isinstance(probe, Call) and probe.takes_context:
                    placed = self._wrap(probe, self._name, place, holder.pc)
                if ArgKind.MEM_BYTES in probe.kinds:
                    assert isinstance(placed, Call) and isinstance(holder, Instruction)
                    placed = (whole := WholeValues(placed)).after
                    if holder.is_load and holder.is_store:
                        self._place(Place.BEFORE, holder, whole.before)
            self._place(place, holder, placed)

    def edit(self, ins: Instruction, code: bytes) -> None:
        image, key = ins.routine.image, (ins.pc, ins.raw)
        # A replacement may be shown in its turn, and two rules could undo each other for ever.
        if code == ins.raw or self._new_code.get((image, ins.pc), b"").startswith(ins.raw):
            return
        placement.check_edit(ins, code)
        self._on_edit(self._name, ins, code)
        if self.probes_in(image).edits.setdefault(key, code) != code:
            raise ToolError(f"{ins!r} has already been changed in another way")
        if self._name in self._unlimited:
            self.unwatched_probes.edits[key] = code
        self._new_code.update(((image, ins.pc + n), code[n:]) for n in range(len(code)))
        self.has_probes = self.has_edits = True
        if self.on_attach:
            self.on_attach(ins.pc)

    def _place(self, place: Place, holder: placement.Holder, probe: Probe) -> None:
        probe.rank = self._rank
        if self._trace_probes and not isinstance(holder, Routine):
            self._trace_probes.add(place, holder.pc, probe)
            return
        routine = holder if isinstance(holder, Routine) else holder.routine
        self.probes_in(routine.image).add(place, holder.pc, probe)
        self.has_probes = True
        if self._name in self._unlimited:
            self.unwatched_probes.add(place, holder.pc, probe)
        if self.on_attach:
            self.on_attach(holder.pc)

    def watches(self, index: int) -> bool:
        return self.only is None or self.only == index

    def start(self, run: Run) -> None:
        if self.watches(run.index):
            for hook in self._on_start:
                hook(run)

    def tell(self, hook: str, subject: object) -> None:
        """Run a hook for threads, processes or signals, after the rows that came before it."""
        for tool in self._overriding(hook) if self.watches(self.invocations) else ():
            _drain(tool)
            getattr(tool, hook)(subject)

    def switch_to(self, thread: Thread) -> None:
        if thread is not self.thread:
            self.tell("on_thread_switch", thread)
            self.thread = thread
            self.tell("on_stack_switch", self.stack)

    @property
    def stack(self) -> object:
        """The running thread, or the coroutine that it has switched to."""
        return self._coroutines.get(self.thread, self.thread)

    def switch_stack(self, stack: object) -> None:
        self._coroutines[self.thread] = stack
        self.tell("on_stack_switch", stack)

    def end(self, run: Run) -> None:
        if run.value is None:
            self.tally([run.instructions], [], run if run.fault or run.stopped else None)
        else:
            self._pending_instructions.append(run.instructions)
            self._pending_values.append(run.value)
            self.invocations += 1
            if len(self._pending_values) >= _BATCH:
                self.flush()
        if self.watches(run.index):
            for tool in self._on_end:
                _drain(tool)
                tool.on_end(run)

    def tally(self, instructions: Words, values: Words, cut_short: Run | None = None) -> None:
        """Report the next invocations in bulk."""
        self.flush()
        runs = Runs(self.invocations, array("Q", instructions), array("Q", values), cut_short)
        self.invocations += len(runs.instructions)
        self._announce(runs)

    def flush(self) -> None:
        """Pass on the invocations that `end` has gathered."""
        if count := len(self._pending_values):
            runs = Runs(self.invocations - count, self._pending_instructions, self._pending_values)
            self._pending_instructions, self._pending_values = array("Q"), array("Q")
            self._announce(runs)

    def catch_up(self) -> None:
        """At the end of a step. The session's own count, the first listener, can wait."""
        if self._on_runs or len(self.listeners) > 1:
            self.flush()

    def finish(self) -> dict[str, Any]:
        self.flush()
        results = {}
        for name, tool in self.tools.items():
            _drain(tool)
            results[name] = tool.finish()
            _flush_files(tool)
            if is_cyclic(results[name]):
                raise ToolError(f"tool {name}: its result holds itself, so it is not plain data")
        return results

    def _announce(self, runs: Runs) -> None:
        for listener in self.listeners:
            listener(runs)
        if self.only is not None:
            if (at := self.only - runs.first) < 0:
                return
            one = slice(at, at + 1)
            runs = Runs(self.only, runs.instructions[one], runs.values[one], runs.cut_short)
        if runs.instructions:
            for hook in self._on_runs:
                hook(runs)

    def _overriding(self, hook: str) -> list[Tool]:
        return [tool for tool in self.tools.values() if _overrides(tool, hook)]

    def _visit(self, hook: str, targets: Sequence[object]) -> None:
        token = _current_attacher.set(self)
        try:
            for self._rank, self._name, method in self._hooks[hook]:  # noqa: B020
                for target in targets:
                    method(target)
        except ToolError as error:
            raise ToolError(f"tool {self._name}{_tool_line(error)}: {error}") from None
        finally:
            _current_attacher.reset(token)


def _overrides(tool: Tool, hook: str) -> bool:
    return getattr(getattr(tool, hook), "__func__", None) is not getattr(Tool, hook)


def _check_hooks(name: str, tool: Tool) -> None:
    hooks = [hook for hook in _HOOKS if _overrides(tool, hook)]
    try:
        for hook in hooks:
            placement.check_arity(getattr(tool, hook), 1, "a hook's")
        # Beside a real hook, such a method may be a probe's function. Alone, nothing can call it.
        for method in () if hooks else dir(type(tool)):
            if method.startswith("on_") and method not in _HOOKS:
                raise ToolError(unknown_name("hook", method, _HOOKS))
    except ToolError as error:
        raise ToolError(f"tool {name}: {error}") from None


def _drain(tool: Tool) -> None:
    for buffer in tool._emu.buffers:
        buffer.drain()


def _flush_files(tool: Tool) -> None:
    """A tool sits in reference cycles, where Python may drop an open file's buffer unwritten."""
    module = sys.modules.get(type(tool).__module__, tool)
    for value in (*vars(tool).values(), *vars(module).values()):
        if isinstance(value, IOBase) and not value.closed:
            value.flush()


def _tool_line(error: BaseException) -> str:
    """The innermost line of the traceback that is not the API's own."""
    where, entry = "", error.__traceback__
    while entry:
        if not entry.tb_frame.f_globals.get("__name__", "").startswith("emu.instrument."):
            where = f" ({entry.tb_frame.f_code.co_filename}:{entry.tb_lineno})"
        entry = entry.tb_next
    return where
