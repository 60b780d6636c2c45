"""One run: a kernel's parts put together, with its first process."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from emu.errors import Fault, InputError, UsageError
from emu.instrument.guest import Guide, Host
from emu.instrument.journal import Strayed
from emu.native.engine.engine import NEVER
from emu.native.engine.images import Shelf
from emu.native.linux.calls.base import Model
from emu.native.linux.calls.catalogue import find_model
from emu.native.linux.calls.dispatch import Dispatcher
from emu.native.linux.delivery import Delivery, killed_by
from emu.native.linux.events import Events, own_identity
from emu.native.linux.scheduler import Pace, Scheduler
from emu.native.linux.state import signals, startup
from emu.native.linux.state.descriptors import Descriptors
from emu.native.linux.state.entropy import Entropy
from emu.native.linux.state.futexes import Futexes
from emu.native.linux.state.isas import isa_named
from emu.native.linux.state.layout import Layout
from emu.native.linux.state.lifecycle import Lifecycle
from emu.native.linux.state.mirrors import Mirrors
from emu.native.linux.state.outside import Outside, check
from emu.native.linux.state.paths import Folders
from emu.native.linux.state.spaces import Spaces
from emu.native.linux.state.startup import MAX_ARGUMENT_BYTES, Launch, Loaded
from emu.native.linux.state.table import Identity, Table
from emu.native.linux.state.tasks import Process, Thread

if TYPE_CHECKING:
    from emu.native.engine.keeping import Keeper
    from emu.native.linux.checkpoints import Checkpoint

MAX_NOTED_CRASHES = 20


class Settings(NamedTuple):
    sysroot: bytes
    seed: int | None
    max_instructions: int | None


class Rules(NamedTuple):
    """What differs from one revision of the guest to the next."""

    models: Callable[[str], Model | None] = find_model
    layout: Callable[[], Layout] = Layout
    delivery: type[Delivery] = Delivery
    events: type[Events] = Events
    identity_size: int = len(Identity._fields)
    judges_addresses: bool = True  # a wild one has a fault of its own on x86-64
    borrows: bool = False  # instructions of the host's processor


class System:
    def __init__(
        self,
        host: Host,
        shelf: Shelf,
        outside: Outside,
        settings: Settings,
        rules: Rules,
        guide: Guide | None,
        keeper: Keeper | None,
    ) -> None:
        """One with a `guide` has a `keeper` too."""
        self._outside, self._settings, self._rules = outside, settings, rules
        self.notes: list[str] = []
        self._entropy = Entropy(settings.seed, outside)
        tools, mirrors = host.instrumentation, Mirrors()
        pace = Pace(settings.max_instructions, guide is not None)
        self._tools, self._pace, self._guide, self._keeper = tools, pace, guide, keeper
        self._table = table = Table(outside)
        clock = partial(outside.ask, "clock", time.monotonic_ns, int)
        self._spaces = spaces = Spaces(
            host,
            shelf,
            outside,
            rules.layout(),
            rules.borrows,
            pace,
            lambda: self._scheduler.system_call(),
            clock,
            keeper,
        )
        waiters = Futexes(table)
        self._lifecycle = lifecycle = Lifecycle(table, spaces, waiters, tools, self._note_crash)
        parts = {"table": table, "lifecycle": lifecycle, "futexes": waiters, "mirrors": mirrors}
        parts |= {"world": outside, "shared": spaces.shared}
        parts |= {"entropy": self._entropy, "notes": self.notes}
        dispatcher = Dispatcher(rules.models, outside, mirrors, parts)
        self.unknown_calls = dispatcher.unknown
        self._events = events = rules.events(table, outside, spaces.shared, mirrors)
        delivery, seed = rules.delivery(table, tools, rules.judges_addresses), settings.seed or 0
        self._scheduler: Scheduler = Scheduler(
            table, lifecycle, dispatcher, delivery, events, pace, seed, guide
        )
        outside.handle("mask", self._borrow_mask, int)
        outside.handle("taken", self._take_signal, int)
        outside.handle("stack", self._limit_stack, int, int)

    def load(
        self,
        program: Loaded,
        arguments: Sequence[bytes],
        environment: Sequence[bytes],
        descriptors: Descriptors,
    ) -> None:
        """Make the first process ready to start."""
        if not startup.fits(arguments, environment):
            raise UsageError(f"the arguments and environment pass {MAX_ARGUMENT_BYTES >> 20} MiB")
        self._attach()
        outside, size = self._outside, self._rules.identity_size
        self._first = first = self._lifecycle.new_process(
            0, None, descriptors, Folders(self._settings.sysroot)
        )
        random = self._entropy.draw(16)
        launch = Launch(program, self._interpreter(program), program.path, arguments, environment)
        self._table.adopt(first, Identity(*outside.ask("identity", own_identity, *[int] * size)))
        space, strand = self._lifecycle.load(first, launch, random)
        self._thread = Thread(first.id, first, space, strand, os.path.basename(program.path)[:15])

    def checkpoint(self) -> Checkpoint:
        assert self._keeper
        from emu.native.linux.checkpoints import Checkpoint

        return Checkpoint(self, self.instructions, self._table, self._spaces, self._keeper)

    def restore(self, checkpoint: Checkpoint) -> None:
        """In place of `load`."""
        self._attach(checkpoint.instructions)
        checkpoint.restore()
        self._lifecycle.attach()

    def run(self) -> int:
        """The first process's status, once all have ended. If a signal killed it, a Fault."""
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with suppress(OSError, ValueError):
                stream.flush()  # what Python has printed comes before the guest's output
        if not self._lifecycle.running:
            self._lifecycle.start(self._thread, None)
        try:
            with self._events.listening() if self._outside.is_live else nullcontext():
                self._scheduler.run()
        except Fault as fault:
            self._locate(fault)
            raise
        except Strayed as error:
            if paths := self._spaces.shared.paths:
                changed = (
                    f"another process may have changed {' or '.join(paths)}, which it had mapped"
                )
                raise Strayed(f"{error}; {changed}") from None
            raise
        ending = self._first.ending
        assert ending
        if ending.signal == signals.PIPE:  # as in `yes | head`, which is no fault
            self.notes.append("the program was ended by SIGPIPE, since its reader had gone")
        elif ending.signal:
            death = ending.fault or killed_by(ending.signal)
            death.status = ending.status
            raise death
        return ending.status

    @property
    def instructions(self) -> int:
        return self._lifecycle.instructions

    @property
    def threads(self) -> dict[int, Thread]:
        return self._table.threads

    def end_threads(self) -> None:
        self._lifecycle.abandon()

    def close(self) -> None:
        for thread in self._table.threads.values():
            thread.call = thread.block = None
        for process in self._table.processes.values():
            process.descriptors.release()
            process.paths.folders.release()
        self._spaces.close()

    def _attach(self, instructions: int = 0) -> None:
        """To the tools, with so many already run."""
        tools, pace = self._tools, self._pace
        self._spaces.attach()
        self._lifecycle.attach()
        watchers, alarm = self._guide.watchers() if self._guide else (tools, 0)
        is_watched = tools.watches(tools.invocations)
        pace.watch(tools.unwatched, alarm if is_watched else NEVER, watchers)
        if pace.alarm <= instructions:
            pace.wake()

    def _interpreter(self, program: Loaded) -> Loaded | None:
        try:
            return startup.read_interpreter(self._outside, self._first.paths, program.file)
        except (OSError, InputError) as error:
            name, machine = (
                program.file.interpreter or b"",
                isa_named(program.file.isa).machine_name,
            )
            raise InputError(
                f"{os.fsdecode(program.path)}: cannot load its interpreter {os.fsdecode(name)}: "
                f"{getattr(error, 'strerror', error)}; give the folder that holds its libraries, "
                f"as in --sysroot /usr/{machine.decode()}-linux-gnu"
            ) from None

    def _locate(self, fault: Fault) -> None:
        """One that no signal stands for, and so ends the whole run."""
        if thread := self._lifecycle.running or next(iter(self._table.threads.values()), None):
            self._lifecycle.switch_to(thread)
            state = thread.space.processor.state
            waits_at = thread.strand.pc - thread.space.processor.isa.syscall_size
            thread.space.engine.locate(fault, waits_at if thread.call else state.left_pc)
            if thread.process is not self._first:
                fault.reason += f" (in the child {thread.process.shown.program})"

    def _note_crash(self, process: Process) -> None:
        fault = process.ending and process.ending.fault
        if fault and fault.call_stack and process is not self._first:
            where = fault.call_stack[0]
            note = f"the child {process.shown.program} crashed in {where}: {fault.reason}"
            if note not in self.notes and len(self.notes) < MAX_NOTED_CRASHES:
                self.notes.append(note)

    def _running(self) -> Thread:
        check(self._lifecycle.running is not None, "events")
        assert self._lifecycle.running
        return self._lifecycle.running

    def _borrow_mask(self, mask: int) -> None:
        self._running().borrow_mask(mask & ~signals.UNCATCHABLE & (1 << signals.LAST) - 1)

    def _take_signal(self, number: int) -> None:
        check(0 < number <= signals.LAST, "read")
        self._running().take_signal(signals.signal_bit(number))

    def _limit_stack(self, id: int, size: int) -> None:
        """A stack is mapped whole, so it follows a limit that is raised."""
        check(id in self._table.processes, "prlimit64")
        process = self._table.processes[id]
        process.stack_bytes = max(size, process.stack_bytes)
        for thread in process.threads[:1]:
            thread.space.mappings.grow_stack(size)
