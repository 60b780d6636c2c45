"""All processes and threads: which can run, and the signals that pass between them."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from emu.native.linux.state import signals
from emu.native.linux.state.outside import Outside, check
from emu.native.linux.state.signals import CHLD, CONT, KILL, STOPPING, signal_bit, signal_info
from emu.native.linux.state.tasks import Ending, Process, Thread

MAX_THREADS = 1024  # at one time, in all processes
FIRST_OWN_ID = 1 << 22  # above any that the host gives
EXITED, KILLED, STOPPED, CONTINUED = 1, 2, 5, 6  # codes of SIGCHLD


class Identity(NamedTuple):
    """emu's own, which the first process takes."""

    user: int
    effective_user: int
    group: int
    effective_group: int
    id: int = 1
    parent_id: int = 0
    process_group: int = 1
    session: int = 1
    ignored_signals: int = 0


def wait_status(info: bytes) -> int:
    """A child's, as wait4 gives it."""
    code, value = struct.unpack_from("<8xi12xi", info)
    return int({EXITED: value << 8, KILLED: value, STOPPED: value << 8 | 0x7F}.get(code, 0xFFFF))


class Table:
    identity: Identity

    def __init__(self, outside: Outside) -> None:
        self.processes: dict[int, Process] = {}  # until they are waited for
        self.threads: dict[int, Thread] = {}
        self.ready: list[Thread] = []  # all that neither sleep nor are running
        self.foreground: int | None = None  # the terminal's process group, once the guest sets it
        outside.handle("wake", self._wake_from_host, int)
        outside.handle("signal", self._signal_from_host, int, int, bytes)

    def adopt(self, first: Process, identity: Identity) -> None:
        check(all(0 <= number < 1 << 32 for number in identity), "identity")
        del self.processes[first.id]
        self.identity, self.processes[identity.id] = identity, first
        first.id, first.parent_id, first.group, first.session, ignored = identity[4:]
        numbers = (n for n in range(1, signals.LAST) if ignored & signal_bit(n))
        first.actions.update(dict.fromkeys(numbers, signals.Action(signals.IGNORE)))
        # Runs side by side get ids apart, since programs name temporary files after them.
        self._latest_id = FIRST_OWN_ID + (identity.id % (1 << 14) << 13)

    def new_id(self) -> int:
        self._latest_id += 1
        return self._latest_id

    def group(self, id: int) -> list[Process]:
        return [process for process in self.processes.values() if process.group == id]

    def wake(self, thread: Thread) -> None:
        if thread.block is not None:
            thread.block = None
            self.ready.append(thread)

    def wake_all(self, threads: Sequence[Thread]) -> None:
        for thread in threads:
            self.wake(thread)

    def let_go(self, thread: Thread) -> None:
        thread.holder = None
        self.wake(thread)

    def end(self, process: Process, ending: Ending) -> None:
        """Each of its threads ends at its next turn."""
        process.ending = process.ending or ending
        self.wake_all(process.threads)

    def send(self, process: Process, info: bytes, thread: Thread | None = None) -> None:
        """With no `thread`, it goes to the first that will take it."""
        number, bit = info[0], signal_bit(info[0])
        if process.ending:
            return
        if number == KILL:
            self.end(process, Ending(signal=KILL))
            return
        if number == CONT or bit & STOPPING:
            self.discard(process, STOPPING if number == CONT else signal_bit(CONT))
        if number == CONT and process.is_stopped:
            process.is_stopped, process.news = False, CONT
            self.wake_all(process.threads)
            self.tell_parent(process)
        candidates = [thread] if thread else process.threads
        taker = next((t for t in candidates if bit & (~t.blocked | t.awaited)), None)
        if taker and not taker.blocked & bit and process.actions.ignores(number):
            return
        (taker or thread or process).pending.add(info)
        if taker:
            self.wake(taker)

    def discard(self, process: Process, mask: int) -> None:
        for pending in (process.pending, *(thread.pending for thread in process.threads)):
            pending.discard(mask)

    def stop(self, process: Process, number: int) -> None:
        process.is_stopped, process.news = True, number
        self.tell_parent(process)

    def child_info(self, child: Process, number: int = CHLD) -> bytes:
        if ending := child.ending:
            code, value = (KILLED, ending.signal) if ending.signal else (EXITED, ending.code)
        else:
            code, value = STOPPED if child.is_stopped else CONTINUED, child.news or 0
        return signal_info(number, code, "iIi", child.id, self.identity.user, value)

    def tell_parent(self, child: Process) -> None:
        """It has ended, stopped or gone on."""
        parent = child.parent
        action = parent.actions[CHLD] if parent else signals.Action(signals.IGNORE)
        if parent:
            if child.has_ended and child.exit_signal:
                self.send(parent, self.child_info(child, child.exit_signal))
            elif not (child.has_ended or action.flags & signals.NO_STOPS):
                self.send(parent, self.child_info(child))
            self.wake_all(parent.waiters)
        if child.has_ended and (
            action.handler == signals.IGNORE or action.flags & signals.NO_ZOMBIES
        ):
            self.reap(child)

    def reap(self, child: Process) -> None:
        del self.processes[child.id]
        if child.parent:
            child.parent.children.remove(child)

    def _wake_from_host(self, id: int) -> None:
        check(id in self.threads, "events")
        self.threads[id].was_woken_by_host = True
        self.wake(self.threads[id])

    def _signal_from_host(self, process: int, thread: int, info: bytes) -> None:
        is_sound = len(info) == signals.INFO_BYTES and 0 < info[0] <= signals.LAST
        check(is_sound and process in self.processes, "events")
        self.send(self.processes[process], info, self.threads.get(thread))
