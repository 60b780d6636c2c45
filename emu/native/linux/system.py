"""What a kernel does for all of its processes: starting them, and running their threads."""

import errno
import os
import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import NamedTuple

from emu.errors import Fault
from emu.instrument import threads
from emu.instrument.args import WORD_MASK
from emu.instrument.guest import Host
from emu.native.arch.faults import unsupported
from emu.native.arch.isa import Isa
from emu.native.engine.engine import Engine
from emu.native.engine.images import Images
from emu.native.engine.processor import Processor
from emu.native.linux.calls.attributes import AttributeCalls
from emu.native.linux.calls.base import Block, Replace
from emu.native.linux.calls.clocks import ClockCalls, sleep
from emu.native.linux.calls.dispatch import Dispatcher
from emu.native.linux.calls.files import FileCalls
from emu.native.linux.calls.folders import FolderCalls
from emu.native.linux.calls.identity import IdentityCalls
from emu.native.linux.calls.mappings import MappingCalls
from emu.native.linux.calls.signals import SignalCalls
from emu.native.linux.calls.streams import StreamCalls
from emu.native.linux.calls.tasks import TaskCalls
from emu.native.linux.calls.waiting import WaitingCalls
from emu.native.linux.process import Launch, Process
from emu.native.linux.state.descriptors import Descriptors
from emu.native.linux.state.entropy import Entropy
from emu.native.linux.state.errors import failure, linux_error
from emu.native.linux.state.outside import Outside
from emu.native.linux.state.thread import Thread

_BROKEN_PIPE = 32


class Settings(NamedTuple):
    sysroot: bytes
    seed: int | None
    max_instructions: int | None


class System:
    """One run. It has one process with one thread, so nothing wakes a thread that blocks."""

    def __init__(self, isa: Isa, host: Host, outside: Outside, settings: Settings) -> None:
        self._isa, self._host, self._outside, self._settings = isa, host, outside, settings
        self._entropy, self._cleanup = Entropy(settings.seed, outside), ExitStack()
        self.notes: list[str] = []
        self.unknown_calls: Counter[str] = Counter()

    def start(self, launch: Launch, images: Images, streams: Sequence[int | None]) -> None:
        tools, outside, settings = self._host.instrumentation, self._outside, self._settings
        processor = Processor(self._isa, images)
        watchers = tools if tools.watches(tools.invocations) else None
        self._engine = Engine(processor, watchers, settings.max_instructions, self._host.progress)
        self._cleanup.callback(self._engine.close)
        descriptors = Descriptors(streams if outside.is_live else ())
        self._process = process = Process(launch, processor, descriptors, outside, settings.sysroot)
        self._cleanup.callback(process.close)
        tools.answers.locate = process.mappings.locate
        words = [os.fsdecode(word) for word in launch.arguments]
        self._shown = threads.Thread(
            0, 1, threads.Process(1, None, os.fsdecode(launch.path), words), None
        )
        process.load(self._entropy.draw(16))
        families = self._families(process, process.thread)
        dispatcher = Dispatcher(families, processor, process.user, outside, self.unknown_calls)
        system_call = partial(self._system_call, process.thread, dispatcher)
        clock = partial(outside.ask, "clock", time.monotonic_ns, int)
        for trap in self._isa.traps(processor.cpu, system_call, clock):
            processor.add_trap(trap)

    def run(self) -> None:
        """It ends with Exited, Stopped or a Fault."""
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with suppress(OSError, ValueError):
                stream.flush()  # what Python has printed comes before the guest's output
        thread = self._process.thread
        tools = self._host.instrumentation
        tools.tell("on_process_start", self._shown.process)
        tools.tell("on_thread_start", self._shown)
        tools.switch_to(self._shown)
        try:
            self._engine.run(thread.call_stack, thread.pc)
        except Fault as fault:
            fault.hint = fault.hint or thread.signals.hint_for(fault)
            raise

    @property
    def instructions(self) -> int:
        return self._process.processor.instructions

    def close_routines(self) -> None:
        self._engine.close_routines()
        self._host.instrumentation.tell("on_thread_end", self._shown)
        self._host.instrumentation.tell("on_process_end", self._shown.process)

    def close(self) -> None:
        self._cleanup.close()

    def _families(self, process: Process, thread: Thread) -> list[object]:
        user, descriptors, paths = process.user, process.descriptors, process.paths
        isa = self._isa.architecture.name
        return [
            AttributeCalls(user, paths),
            ClockCalls(user),
            FileCalls(user, descriptors, paths, isa),
            FolderCalls(user, descriptors, paths),
            IdentityCalls(user, process.limits, self._isa.machine_name),
            MappingCalls(user.memory, process.mappings),
            SignalCalls(user, thread.signals, self._outside),
            StreamCalls(user, descriptors, process.mappings.shared, isa),
            TaskCalls(user, thread, self._entropy, self.notes),
            WaitingCalls(user, descriptors),
        ]

    def _system_call(self, thread: Thread, dispatcher: Dispatcher) -> None:
        outcome = dispatcher.call()
        if isinstance(outcome, Replace):
            name = outcome.path.decode(errors="replace")
            raise unsupported("exec", f"the program tried to run {name!r} with execve")
        value = self._wait(outcome) if isinstance(outcome, Block) else outcome or 0
        thread.registers.set(self._isa.result, value & WORD_MASK)
        if value == -_BROKEN_PIPE:
            thread.signals.break_pipe(self.notes)

    def _wait(self, block: Block) -> int:
        if block.nanoseconds is None:
            raise Fault(
                "deadlock: the program waits on a futex, and has no other threads", kind="deadlock"
            )
        self._outside.ask("futex", partial(sleep, block.nanoseconds, block.clock), type(None))
        return -linux_error(failure(errno.ETIMEDOUT))
