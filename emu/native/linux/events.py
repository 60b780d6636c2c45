"""What the host does to the guest unasked: files become ready, time passes, and signals arrive."""

import os
import resource
import signal
import struct
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from emu.errors import Fault
from emu.native.linux.state import signals
from emu.native.linux.state.blocking import has_passed, now
from emu.native.linux.state.host import buffer, host_call
from emu.native.linux.state.mirrors import Mirrors
from emu.native.linux.state.outside import Outside
from emu.native.linux.state.sharing import SharedFiles
from emu.native.linux.state.signals import signal_bit, signal_info
from emu.native.linux.state.table import Identity, Table
from emu.native.linux.state.tasks import Thread
from emu.native.linux.state.timers import SECOND

_FROM_TERMINAL = (signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH, signal.SIGHUP, signal.SIGCONT)
_FOR_THE_FIRST = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)
_PASSED_ON = (*_FROM_TERMINAL, *_FOR_THE_FIRST)
_LONGEST_WAIT = SECOND // 4  # a signal that comes just before a wait does not end it
_POLLED = struct.Struct("<iHH")


def own_identity() -> list[int]:
    ignored = sum(signal_bit(n) for n in _PASSED_ON if signal.getsignal(n) == signal.SIG_IGN)
    ids = os.getuid(), os.geteuid(), os.getgid(), os.getegid()
    return [*Identity(*ids, os.getpid(), os.getppid(), os.getpgrp(), os.getsid(0), ignored)]


class Events:
    """Each look is one question to the journal, so a replay has the same turns."""

    def __init__(self, table: Table, outside: Outside, shared: SharedFiles, mirrors: Mirrors):
        self._table, self._outside, self._shared, self._mirrors = table, outside, shared, mirrors
        self._arrived: list[int] = []
        outside.handle("deadlock", _deadlock)

    @contextmanager
    def listening(self) -> Iterator[None]:
        """emu stands for the guest, so it takes the signals that it has no use for itself. It also
        needs the descriptors of all processes together."""
        with ExitStack() as stack:
            limits = resource.getrlimit(resource.RLIMIT_NOFILE)
            first = self._table.processes[self._table.identity.id]
            first.limits[resource.RLIMIT_NOFILE], first.descriptors.limit = limits, limits[0]
            resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
            stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
            for number in (
                _PASSED_ON if threading.current_thread() is threading.main_thread() else ()
            ):
                if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                    stack.callback(signal.signal, number, signal.signal(number, self._arrive))
            yield

    def look(self) -> None:
        self._outside.settle("events", lambda: self._gather(0))

    def wait(self) -> None:
        """When no thread can run."""

        def until_something_happens() -> None:
            with self._shared.waiting():
                while not self._outside.effects:
                    self._gather(_LONGEST_WAIT)

        self._outside.settle("events", until_something_happens)

    def _arrive(self, number: int, frame: object) -> None:
        if number == signal.SIGINT and not self._is_heeded(number):
            raise KeyboardInterrupt
        self._arrived.append(number)

    def _is_heeded(self, number: int) -> bool:
        first = self._table.processes.get(self._table.identity.id)
        threads = first.threads if first else ()
        return any(
            t.process.actions[number].handler or t.blocked & signal_bit(number) for t in threads
        )

    def _gather(self, longest: int) -> None:
        table, cause = self._table, self._outside.cause
        sleepers = {thread: thread.block for thread in table.threads.values() if thread.block}
        live = [process for process in table.processes.values() if not process.ending]
        timers = [(process, timer) for process in live for timer in process.timers.armed()]
        if longest and not timers and self._is_deadlocked():
            cause("deadlock")
            return
        waits = [
            block.deadline - now() for block in sleepers.values() if block.deadline is not None
        ]
        waits += (timer.left for _, timer in timers if timer.runs_while_idle)
        ready = self._poll(list(sleepers), 0 if self._arrived else max(min([longest, *waits]), 0))
        for thread, block in sleepers.items():
            if thread in ready or has_passed(block.deadline):
                cause("wake", thread.id)
        for process, timer in timers:
            if (info := timer.expire()) and timer.signal:
                cause("signal", process.id, timer.thread, info)
        while self._arrived:
            number = self._arrived.pop(0)
            info = signal_info(number, signals.FROM_USER, "iI", 0, table.identity.user)
            for process in live:
                if self._reaches(number, process.id, process.group):
                    cause("signal", process.id, 0, info)

    def _reaches(self, number: int, id: int, group: int) -> bool:
        """One that ends the first process is meant to end the whole run."""
        first = self._table.processes.get(self._table.identity.id)
        if first is None or not self._is_heeded(number):
            return True
        if number in _FROM_TERMINAL and number != signal.SIGHUP:
            return group == (self._table.foreground or first.group)
        return id == first.id

    def _poll(self, sleepers: list[Thread], nanoseconds: int) -> set[Thread]:
        self._mirrors.refresh()
        rows = [
            (thread, *wanted)
            for thread in sleepers
            if thread.block
            for wanted in thread.block.files
        ]
        if not rows and not nanoseconds:
            return set()
        packed = b"".join(_POLLED.pack(file.number, events, 0) for _, file, events in rows)
        polled, timeout = (
            buffer(packed, len(packed)),
            struct.pack("2q", *divmod(nanoseconds, SECOND)),
        )
        with suppress(InterruptedError):
            host_call("ppoll", polled, len(rows), buffer(timeout), None, 0)
        answers = zip(rows, _POLLED.iter_unpack(polled.raw), strict=True)
        return {row[0] for row, (_, _, events) in answers if events}

    def _is_deadlocked(self) -> bool:
        """All wait for each other, and nothing from outside could change that."""
        return all(
            thread.block
            and thread.block.needs_guest
            and thread.block.deadline is None
            and not any(thread.process.actions[n].handler > signals.IGNORE for n in _PASSED_ON)
            for thread in self._table.threads.values()
        )


def _deadlock() -> None:
    raise Fault("deadlock: every thread waits for another", kind="deadlock")
