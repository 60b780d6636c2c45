"""The loop that answers a command's calls until it ends."""

import os
import resource
import select
import signal
import struct
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from emu.ebpf.api.steps import Do, Note
from emu.ebpf.runtime.errno import EINVAL, ENOMEM, EOPNOTSUPP
from emu.ebpf.syscall.client import Client, Refusal, no_model
from emu.ebpf.syscall.entries import Entries
from emu.ebpf.syscall.express import Express
from emu.ebpf.syscall.loaded import Loaded
from emu.ebpf.syscall.maps import HeldMap, MapMaker, shared_memory
from emu.ebpf.syscall.naming import Naming
from emu.ebpf.syscall.objects import Objects
from emu.ebpf.syscall.programs import HeldProgram, Programs
from emu.ebpf.syscall.runs import TestRuns
from emu.ebpf.syscall.seccomp import NOTICE, Listener, Notice, checked, libc
from emu.ebpf.syscall.sharing import OutgoingRing, Ring
from emu.ebpf.syscall.types import HeldTypes, Types
from emu.errors import InputError

_TEST_RUN = 10
_WORTH_COMPILING, _WORTH_RESUMING = 2000, 4  # plain calls
_ATTACHING = {
    8: "PROG_ATTACH",
    9: "PROG_DETACH",
    17: "RAW_TRACEPOINT_OPEN",
    28: "LINK_CREATE",
    29: "LINK_UPDATE",
    33: "ITER_CREATE",
    34: "LINK_DETACH",
}
_UNMODELLED = {
    16: "PROG_QUERY",
    20: "TASK_FD_QUERY",
    36: "TOKEN_CREATE",
    37: "PROG_STREAM_READ_BY_FD",
    38: "PROG_ASSOC_STRUCT_OPS",
}
_PASSED_ON = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2),
)
_FROM_TERMINAL = 0x80  # SI_KERNEL: the command has had it too
_EVENT_BYTES, _EPOLL_DELETE = 12 if os.uname().machine == "x86_64" else 16, 2


def serve(command: Sequence[str], loaded: Loaded, do: Do, is_recorded: bool) -> int:
    """Run a command, and return its status as a shell gives it."""
    with _signals() as (signals, mask):
        listener = Listener(command, mask)
        try:
            most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]  # each object takes a descriptor
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
            _Server(listener, signals, loaded, do, is_recorded).run()
        finally:
            listener.process.kill()  # if emu or a tool has failed
            os.close(listener.fd)
            status = listener.process.wait()
    return status if status >= 0 else 128 - status


@contextmanager
def _signals() -> Iterator[tuple[int, set[int | signal.Signals]]]:
    """A descriptor from which to read them, and the mask as it was."""
    wanted = struct.pack("=Q120x", sum(1 << number - 1 for number in _PASSED_ON))
    descriptor = checked(libc.signalfd(-1, wanted, os.O_CLOEXEC))
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
    try:
        yield descriptor, mask
    finally:
        os.close(descriptor)
        while signal.sigtimedwait(_PASSED_ON, 0):
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class _Server:
    def __init__(
        self, listener: Listener, signals: int, loaded: Loaded, do: Do, is_recorded: bool
    ) -> None:
        self._listener, self._signals, self._do = listener, signals, do
        self._client = client = Client()
        self._express = express = Express(listener)
        self._objects = objects = Objects(listener, client, express)
        self._naming = naming = Naming(client, objects, listener.pin_device)
        self._waiting: deque[Notice] = deque()  # test runs, while another is under way
        self._ringing: list[OutgoingRing] = []
        self._poll, self._has_ended = select.poll(), False
        types = Types(client, objects, do)
        programs = Programs(client, objects, types, loaded, do)
        self._entries = entries = Entries(client, objects, do, programs.pc_of, express, is_recorded)
        self._runs = runs = TestRuns(client, objects, programs, loaded, do, self._pause)
        self._commands: dict[int, Callable[[], int]] = {
            0: MapMaker(client, objects, types, loaded.kernel.maps, do, is_recorded).create,
            1: entries.lookup,
            2: entries.update,
            3: entries.delete,
            4: entries.next_key,
            5: programs.load,
            6: naming.pin,
            7: naming.open_pin,
            _TEST_RUN: self._test_run,
            11: partial(naming.next_id, HeldProgram.kind),
            12: partial(naming.next_id, HeldMap.kind),
            13: partial(naming.open_by_id, HeldProgram.kind),
            14: partial(naming.open_by_id, HeldMap.kind),
            15: naming.info,
            18: types.load,
            19: partial(naming.open_by_id, HeldTypes.kind),
            21: entries.take,
            22: entries.freeze,
            23: partial(naming.next_id, HeldTypes.kind),
            24: entries.lookup_batch,
            25: partial(entries.lookup_batch, deletes=True),
            26: entries.change_batch,
            27: partial(entries.change_batch, deletes=True),
            30: partial(naming.open_by_id, "bpf-link"),
            31: partial(naming.next_id, "bpf-link"),
            32: runs.enable_statistics,
            35: programs.bind,
        }

    def run(self) -> None:
        process = os.pidfd_open(self._listener.process.pid)
        try:
            for descriptor in (self._listener.fd, self._signals, process):
                self._poll.register(descriptor, select.POLLIN)
            while not self._has_ended:
                if self._ringing or self._entries.plain_calls < _WORTH_COMPILING:
                    self._turn(1 if self._ringing else None, self._answer)
                else:
                    if self._express.run():
                        self._entries.plain_calls = _WORTH_COMPILING - _WORTH_RESUMING
                        self._answer(NOTICE.unpack(self._express.notice))
                    self._turn(0, self._answer)
                while self._waiting:
                    self._answer(self._waiting.popleft())
        finally:
            os.close(process)
            self._express.close()
            self._objects.close()
        for note in self._naming.notes:
            self._do(Note(text=note))

    def _turn(self, milliseconds: int | None, take: Callable[[Notice], None]) -> None:
        ready = self._poll.poll(milliseconds)
        if self._ringing:
            self._ringing = [ring for ring in self._ringing if ring.still_rings()]
        for descriptor, events in ready:
            if descriptor == self._listener.fd and events & select.POLLIN:
                try:
                    notice = self._listener.receive()
                except (FileNotFoundError, InterruptedError):
                    continue
                take(notice)
            elif descriptor == self._signals:
                number, _, origin = struct.unpack_from("=Iii", os.read(descriptor, 128))
                if origin != _FROM_TERMINAL:
                    os.kill(self._listener.process.pid, number)
            else:
                self._has_ended = True

    def _pause(self) -> None:
        def take(notice: Notice) -> None:
            is_run = notice[2] == self._listener.numbers.bpf and notice[3] & 0xFFFFFFFF == _TEST_RUN
            (self._waiting.append if is_run else self._answer)(notice)

        client = self._client
        caller = client.call, client.thread, client.address, client.size
        self._turn(0, take)
        client.call, client.thread, client.address, client.size = caller
        self._listener.check_waiting(client.call)
        if self._has_ended:
            raise Refusal(EINVAL)

    def _answer(self, notice: Notice) -> None:
        client, listener = self._client, self._listener
        call, client.thread, number, first, client.address, third, _ = notice
        client.call, client.size, first = call, third & 0xFFFFFFFF, first & 0xFFFFFFFF
        result: int | None
        try:
            if number != listener.numbers.bpf:
                result = self._other_call(number, *notice[3:])
            elif command := self._commands.get(first):
                result = command()
            else:
                raise _refusal_of(first)
        except Refusal as refusal:
            result = -refusal.number
            if refusal.note:
                self._do(Note(text=refusal.note))
        except InputError as error:  # one of emu's limits
            result = -ENOMEM
            self._do(Note(text=str(error)))
        except OSError as error:
            result = -(error.errno or EINVAL)
        try:
            listener.answer(call, result)
        except FileNotFoundError:  # it has died
            return

    def _test_run(self) -> int:
        try:
            return self._runs.run()
        finally:
            shared = shared_memory(self._objects)
            self._ringing = [r for r in shared if isinstance(r, OutgoingRing) and r.still_rings()]

    def _other_call(
        self, number: int, first: int, second: int, third: int, fourth: int
    ) -> int | None:
        """None, unless it is about something of emu's."""
        client, numbers = self._client, self._listener.numbers
        try:
            if number == numbers.statfs:
                return self._naming.statfs(client.path(first), second)
            if number == numbers.fstatfs:
                return self._naming.statfs(client.link(first & 0xFFFFFFFF), second)
            if not self._objects.by_file:
                return None
            ring = self._objects.at(third & 0xFFFFFFFF, HeldMap).shared
        except (Refusal, OSError):
            return None
        if not isinstance(ring, Ring):
            return None
        operation = second & 0xFFFFFFFF
        event = None if operation == _EPOLL_DELETE else client.read(fourth, _EVENT_BYTES)
        poller = client.borrow(first & 0xFFFFFFFF)
        try:
            return checked(libc.epoll_ctl(poller, operation, ring.bell, event))
        finally:
            os.close(poller)


def _refusal_of(command: int) -> Refusal:
    if command in _ATTACHING:
        return Refusal(EOPNOTSUPP, f"BPF_{_ATTACHING[command]} was refused: emu attaches nothing")
    if command in _UNMODELLED:
        return no_model(f"BPF_{_UNMODELLED[command]}")
    return Refusal(EINVAL, f"bpf() has no command {command}")
