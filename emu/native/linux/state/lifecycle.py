"""The start and end of threads and processes, and which thread is on its processor."""

import os
from collections.abc import Callable

from emu.instrument import threads
from emu.instrument.instrumentation import Instrumentation
from emu.native.engine.stack import Strand
from emu.native.linux.state import startup
from emu.native.linux.state.descriptors import Descriptors
from emu.native.linux.state.futexes import Futexes
from emu.native.linux.state.isas import isa_named
from emu.native.linux.state.paths import Folders, Paths
from emu.native.linux.state.signals import CHLD, FROM_USER, AlternateStack, signal_info
from emu.native.linux.state.spaces import Space, Spaces
from emu.native.linux.state.startup import Launch
from emu.native.linux.state.table import Table
from emu.native.linux.state.tasks import Ending, Families, Process, Thread

DEATH_SIGNAL, TAKES_ORPHANS = 1, 36  # options of prctl


class Lifecycle:
    def __init__(
        self,
        table: Table,
        spaces: Spaces,
        futexes: Futexes,
        tools: Instrumentation,
        on_end: Callable[[Process], object],
    ) -> None:
        self._table, self.spaces, self._futexes, self._tools = table, spaces, futexes, tools
        self._threads_started = 0
        self.running: Thread | None = None
        self._processor_free_at = self._turn_start = 0
        self.latest_start = 0  # of a thread, in instructions
        self._on_end = on_end

    @property
    def instructions(self) -> int:
        """Of all threads."""
        if self.running:
            return self.running.space.processor.instructions
        return self._processor_free_at

    def attach(self) -> None:
        """Answer tools' questions."""
        self._tools.answers.clock = lambda: self.instructions
        if self.running:
            self._tools.answers.locate = self.running.space.mappings.locate

    def switch_to(self, thread: Thread) -> None:
        if thread is not self.running:
            self._step_off()
            self._step_on(thread)
            self._tools.switch_to(thread.shown)

    def new_process(
        self, id: int, parent: Process | None, descriptors: Descriptors, folders: Folders
    ) -> Process:
        process = self._table.processes[id] = Process(id, parent, descriptors)
        process.paths = Paths(descriptors, folders, _OwnFiles(process, self._table))
        if parent:
            process.launch = parent.launch
            parent.children.append(process)
        return process

    def load(self, process: Process, launch: Launch, random: bytes) -> tuple[Space, Strand]:
        """A new address space, and a thread's state at the start of the program."""
        isa = isa_named(launch.program.file.isa, self.spaces.borrows)
        space, identity = self.spaces.new(isa), self._table.identity[:4]
        pc, sp = startup.load(launch, space.mappings, isa, identity, random, process.stack_bytes)
        space.processor.cpu.set(isa.sp, sp)
        for register, value in isa.selectors.items() if space.mappings.layout.follows_linux else ():
            space.processor.cpu.set_numbered(register, value)
        process.launch = launch
        return space, Strand(pc)

    def start(self, thread: Thread, parent: Thread | None) -> None:
        process = thread.process
        if not process.threads:
            above = process.parent.shown if process.parent else None
            process.shown = threads.Process(process.id, above, *_names(process.launch))
            self._tools.tell("on_process_start", process.shown)
        maker = parent.shown if parent else None
        thread.shown = threads.Thread(self._threads_started, thread.id, process.shown, maker)
        self._threads_started += 1
        process.threads.append(thread)
        self.spaces.enter(thread.space)
        self._table.threads[thread.id] = thread
        self._table.ready.append(thread)
        self.latest_start = self.instructions
        self._tools.tell("on_thread_start", thread.shown)

    def replace(self, thread: Thread, launch: Launch, random: bytes) -> None:
        """The running thread, which is its process's only one, goes on with another program."""
        process = thread.process
        self._futexes.release(thread)
        self._finish_with_space(thread)
        old, (thread.space, thread.strand) = thread.space, self.load(process, launch, random)
        self.spaces.enter(thread.space)
        del self._table.threads[thread.id]
        thread.id = thread.shown.id = process.id
        self._table.threads[thread.id] = thread
        self._step_on(thread)
        self.spaces.leave(old)
        self.spaces.shared.collect()
        thread.families, thread.name = Families(), os.path.basename(launch.name)[:15]
        thread.alternate_stack, process.actions = (
            AlternateStack(),
            process.actions.without_handlers(),
        )
        process.has_run_exec, process.exit_signal = True, CHLD
        process.timers.clear()
        process.descriptors.close_for_exec()
        self._release_lender(process)
        process.shown.program, process.shown.arguments = _names(launch)
        self._tools.tell("on_exec", process.shown)

    def end(self, thread: Thread) -> None:
        """The running one."""
        process = thread.process
        thread.call = None
        if thread in process.waiters:
            process.waiters.remove(thread)
        self._futexes.release(thread)
        self._finish_with_space(thread)
        del self._table.threads[thread.id]
        self.spaces.leave(thread.space)
        process.threads.remove(thread)
        self._tools.tell("on_thread_end", thread.shown)
        self._table.wake_all(process.waiters)
        if not process.threads:
            self._end_process(process, process.ending or Ending(thread.exit_code or 0))

    def abandon(self) -> None:
        """The run ends early. Tools still see the end of all that they saw start."""
        for thread in sorted(self._table.threads.values(), key=lambda t: t is not self.running):
            self.switch_to(thread)
            self._finish_with_space(thread)
            self.spaces.leave(thread.space)
            thread.call = thread.block = None
            thread.process.threads.remove(thread)
            self._tools.tell("on_thread_end", thread.shown)
            if not thread.process.threads:
                self._tools.tell("on_process_end", thread.process.shown)
        self._table.threads.clear()

    def _step_on(self, thread: Thread) -> None:
        processor = thread.space.processor
        processor.switch_to(thread.strand)
        state = processor.state
        state.granted = self._turn_start = self._processor_free_at
        state.fuel, state.thread_id, state.process_id = 0, thread.id, thread.process.id
        self.running, self._tools.answers.locate = thread, thread.space.mappings.locate

    def _step_off(self) -> None:
        self._processor_free_at = self.instructions
        if self.running:
            self.running.shown.instructions += self._processor_free_at - self._turn_start
        self.running = None

    def _finish_with_space(self, thread: Thread) -> None:
        thread.space.engine.close_routines(self.spaces.has_one_user(thread.space))
        self._step_off()
        thread.space.processor.release()

    def _release_lender(self, process: Process) -> None:
        if lender := process.lender:
            process.lender = None
            self._table.wake(lender)

    def _end_process(self, process: Process, ending: Ending) -> None:
        process.ending, process.shown.status = ending, ending.status
        process.descriptors.release()
        process.paths.folders.release()
        self.spaces.shared.collect()
        self._release_lender(process)
        for thread in self._table.threads.values():
            if thread.holder is process:
                self._table.let_go(thread)
        heir = process.parent
        while heir and (heir.ending or not heir.options.get(TAKES_ORPHANS)):
            heir = heir.parent
        for child in process.children:
            child.parent, child.parent_id = heir, heir.id if heir else 1
            if heir:
                heir.children.append(child)
            if child.has_ended:
                self._table.tell_parent(child)
            elif number := child.options.get(DEATH_SIGNAL):
                self._table.send(child, signal_info(number, FROM_USER))
        self._table.tell_parent(process)
        self._tools.tell("on_process_end", process.shown)
        self._on_end(process)


def _names(launch: Launch) -> tuple[str, list[str]]:
    return os.fsdecode(launch.program.path), [os.fsdecode(word) for word in launch.arguments]


class _OwnFiles:
    """What /proc/self shows of a process."""

    def __init__(self, process: Process, table: Table) -> None:
        self._process, self._table = process, table

    def paths_of(self, id: int) -> Paths | None:
        thread = self._table.threads.get(id)
        process = thread.process if thread else self._table.processes.get(id)
        return process.paths if process and process.threads else None

    @property
    def executable(self) -> bytes:
        return self._process.launch.program.path

    @property
    def ids(self) -> list[int]:
        return [self._process.id, *(thread.id for thread in self._process.threads)]

    def contents(self, name: bytes) -> bytes | None:
        launch, thread = self._process.launch, self._process.threads[0]
        match name:
            case b"cmdline" | b"environ":
                texts = launch.arguments if name == b"cmdline" else launch.environment
                return b"".join(text + b"\0" for text in texts)
            case b"comm":
                return thread.name + b"\n"
            case b"maps":
                return thread.space.mappings.describe()
        return None
