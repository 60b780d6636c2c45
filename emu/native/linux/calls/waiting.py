"""Waiting on descriptors: poll, select and epoll, and the descriptors that are made to wait on."""

import errno
import os
import select
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from emu.native.arch.isa import Isa
from emu.native.engine.hooks.layout import WRITE
from emu.native.linux.calls.base import CLOSE_ON_EXEC, NO_WAITING, outside, read_time, write_time
from emu.native.linux.state.blocking import Block, Waits, after, has_passed, now
from emu.native.linux.state.descriptors import Descriptors
from emu.native.linux.state.errors import RESTART_UNLESS_HANDLED, require
from emu.native.linux.state.host import HOST_ISA, READABLE, buffer, host_call, host_structure
from emu.native.linux.state.mirrors import Mirrors
from emu.native.linux.state.outside import Outside
from emu.native.linux.state.paths import Path, Paths
from emu.native.linux.state.signals import UNCATCHABLE
from emu.native.linux.state.table import Table
from emu.native.linux.state.tasks import Thread
from emu.native.linux.state.user import UserMemory

_SETS = (0x59, 0x10C, 0x2)  # poll's events for select's three: readable, writable and urgent
_ALWAYS = select.POLLERR | select.POLLHUP | select.POLLNVAL
_EPOLL_EVENT = {"x86-64": struct.Struct("<IQ"), "aarch64": struct.Struct("<I4xQ")}
_EPOLL_REMOVE, _MOST_EVENTS, _DONT_FOLLOW = 2, 1024, 1 << 25

Found = TypeVar("Found")


def _milliseconds(count: int) -> int | None:
    return None if count < 0 else count * 10**6


class WaitingCalls(NamedTuple):
    user: UserMemory
    descriptors: Descriptors
    paths: Paths
    thread: Thread
    table: Table
    mirrors: Mirrors
    world: Outside
    isa: Isa

    def _borrow_mask(self, address: int, size: int) -> None:
        if address:
            require(size == 8)
            self.world.cause("mask", self.user.word(address))

    def _wait(self, wanted: Sequence[tuple[int, int]], deadline: int | None) -> Waits[list[int]]:
        """The events that each descriptor has, of those that are `wanted` of it."""
        while True:
            files = {n: self.descriptors[n].file for n, _ in wanted if n in self.descriptors}
            poller, masks = select.poll(), dict.fromkeys(files, 0)
            for number, events in wanted:
                if number in files:
                    masks[number] |= events & 0x7FFF
                    poller.register(files[number].number, masks[number])
            ready = dict(poller.poll(0))
            found = [
                ready.get(files[number].number, 0) & events
                if number in files
                else select.POLLNVAL * (number >= 0)
                for number, events in wanted
            ]
            if any(found) or has_passed(deadline):
                return found
            # One that has hung up, where that is of no interest, would end every wait at once.
            waited = [(file, masks[n]) for n, file in files.items() if file.number not in ready]
            yield Block(waited, deadline, RESTART_UNLESS_HANDLED)

    def _timed(
        self, address: int, unit: int, wait: Callable[[int | None], Waits[Found]]
    ) -> Waits[Found]:
        """With a timeout that is updated to the time that is left."""
        deadline = after(read_time(self.user, address, unit, carries=unit > 1) if address else None)
        try:
            return (yield from wait(deadline))
        except GeneratorExit:
            deadline = None
            raise
        finally:
            if deadline is not None and self.user.memory.allows(address, 16, WRITE):
                write_time(self.user, address, deadline - now(), unit)

    def _poll(self, address: int, count: int, deadline: int | None) -> Waits[int]:
        count &= 0xFFFFFFFF
        require(count <= self.descriptors.limit)
        rows = list(struct.iter_unpack("<iHH", self.user.memory.read(address, 8 * count)))
        found = yield from self._wait([(n, events | _ALWAYS) for n, events, _ in rows], deadline)
        answers = zip(rows, found, strict=True)
        self.user.put(address, b"".join(struct.pack("<iHH", *row[:2], f) for row, f in answers))
        return sum(map(bool, found))

    @outside()
    def poll(self, address: int, count: int, milliseconds: int) -> Waits[int]:
        return self._poll(address, count, after(_milliseconds(milliseconds)))

    @outside()
    def ppoll(self, address: int, count: int, timeout: int, mask: int, size: int) -> Waits[int]:
        self._borrow_mask(mask, size)
        return self._timed(timeout, 1, lambda deadline: self._poll(address, count, deadline))

    def _select(self, count: int, sets: Sequence[int], deadline: int | None) -> Waits[int]:
        require(count >= 0)
        count = min(count, max(self.descriptors, default=0) + 64 & -64)
        size, wanted, owners = (count + 63) // 64 * 8, [], []
        for index, (address, events) in enumerate(zip(sets, _SETS, strict=True)):
            bits = int.from_bytes(self.user.optional(address, size) or b"", "little")
            for number in range(min(count, bits.bit_length())):
                if bits >> number & 1 and self.descriptors[number]:
                    wanted.append((number, events))
                    owners.append(index)
        ready, found = [0] * len(sets), (yield from self._wait(wanted, deadline))
        for index, (number, _), events in zip(owners, wanted, found, strict=True):
            ready[index] |= bool(events) << number
        for address, numbers in zip(sets, ready, strict=True):
            self.user.put(address, numbers.to_bytes(size, "little") if address else b"")
        return sum(numbers.bit_count() for numbers in ready)

    @outside()
    def select_(self, count: int, *rest: int) -> Waits[int]:
        return self._timed(rest[3], 1000, lambda deadline: self._select(count, rest[:3], deadline))

    @outside()
    def pselect6(self, count: int, *rest: int) -> Waits[int]:
        if rest[4]:
            self._borrow_mask(*self.user.unpack("2Q", rest[4]))
        return self._timed(rest[3], 1, lambda deadline: self._select(count, rest[:3], deadline))

    def _create(self, name: str, *args: int) -> int:
        """The last argument is the flags."""
        host = host_call(name, *args[:-1], args[-1] | CLOSE_ON_EXEC)
        return self.descriptors.adopt(host, args[-1] & CLOSE_ON_EXEC)

    @outside()
    def epoll_create(self, size: int) -> int:
        require(size > 0)
        return self.epoll_create1(0)

    @outside()
    def epoll_create1(self, flags: int) -> int:
        return self._create("epoll_create1", flags)

    @outside()
    def epoll_ctl(self, number: int, operation: int, target: int, address: int) -> None:
        layout, event = _EPOLL_EVENT[self.isa.architecture.name], None
        if operation != _EPOLL_REMOVE:
            fields = layout.unpack(self.user.memory.read(address, layout.size))
            event = _EPOLL_EVENT[HOST_ISA].pack(*fields)
        hosts = self.descriptors[number].host, self.descriptors[target].host
        host_call("epoll_ctl", hosts[0], operation, hosts[1], event)

    def _epoll(self, number: int, address: int, most: int, timeout: int | None) -> Waits[int]:
        require(most > 0)
        file, deadline, most = (
            self.descriptors[number].file,
            after(timeout),
            min(most, _MOST_EVENTS),
        )
        host, guest = _EPOLL_EVENT[HOST_ISA], _EPOLL_EVENT[self.isa.architecture.name]
        events = buffer(most * host.size)
        while not (count := host_call("epoll_pwait", file.number, events, most, 0, 0, 0)):
            if has_passed(deadline):
                break
            yield Block([(file, READABLE)], deadline, errno.EINTR)
        rows = host.iter_unpack(events.raw[: count * host.size])
        self.user.put(address, b"".join(guest.pack(*row) for row in rows))
        return count

    @outside("epoll_wait")
    def epoll_pwait(
        self, number: int, address: int, most: int, milliseconds: int, mask: int = 0, size: int = 0
    ) -> Waits[int]:
        self._borrow_mask(mask, size)
        return self._epoll(number, address, most, _milliseconds(milliseconds))

    @outside()
    def epoll_pwait2(
        self, number: int, address: int, most: int, timeout: int, mask: int, size: int
    ) -> Waits[int]:
        self._borrow_mask(mask, size)
        return self._epoll(
            number, address, most, read_time(self.user, timeout) if timeout else None
        )

    @outside("eventfd")
    def eventfd2(self, count: int, flags: int = 0) -> int:
        return self._create("eventfd2", count, flags)

    @outside()
    def timerfd_create(self, clock: int, flags: int) -> int:
        return self._create("timerfd_create", clock, flags)

    @outside()
    def timerfd_settime(self, number: int, flags: int, new: int, old: int) -> None:
        setting, host = self.user.memory.read(new, 32), self.descriptors[number].host
        before = host_structure("timerfd_settime", 32, host, flags, setting)
        self.user.put(old, before if old else b"")

    @outside()
    def timerfd_gettime(self, number: int, address: int) -> None:
        self.user.put(address, host_structure("timerfd_gettime", 32, self.descriptors[number].host))

    @outside("inotify_init")
    def inotify_init1(self, flags: int = 0) -> int:
        return self._create("inotify_init1", flags)

    @outside()
    def inotify_add_watch(self, number: int, path: Path, mask: int) -> int:
        host, found = (
            self.descriptors[number].host,
            self.paths.find(path, follow=not mask & _DONT_FOLLOW),
        )
        return host_call("inotify_add_watch", host, found.host, mask)

    @outside()
    def inotify_rm_watch(self, number: int, watch: int) -> None:
        host_call("inotify_rm_watch", self.descriptors[number].host, watch)

    @outside("signalfd")
    def signalfd4(self, number: int, address: int, size: int, flags: int = 0) -> int:
        require(size == 8 and not flags & 0xFFFFFFFF & ~(CLOSE_ON_EXEC | NO_WAITING))
        mask, process = self.user.word(address) & ~UNCATCHABLE, self.thread.process
        if number == -1:
            number = self.eventfd2(0, flags)
        else:
            require(self.descriptors[number].description.signals is not None)
        descriptor = self.descriptors[number]
        descriptor.description.signals = mask
        self.mirrors[descriptor.file] = lambda: any(t.all_pending & mask for t in process.threads)
        return number

    @outside()
    def pidfd_open(self, id: int, flags: int) -> int:
        require(id > 0 and not flags & 0xFFFFFFFF & ~os.O_NONBLOCK)
        require(id in self.table.processes, errno.ESRCH)
        number, process = self.eventfd2(0, flags | CLOSE_ON_EXEC), self.table.processes[id]
        self.descriptors[number].description.process = id
        self.mirrors[self.descriptors[number].file] = lambda: process.has_ended
        return number
