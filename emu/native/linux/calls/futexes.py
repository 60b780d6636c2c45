"""Futexes, which all locks between threads are built on."""

import errno
import operator
import time
from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

from emu.native.engine.hooks.layout import READ
from emu.native.linux.calls.base import inside, read_time, signed
from emu.native.linux.state.blocking import Block, Sleep, after, has_passed, soon
from emu.native.linux.state.errors import (
    RESTART,
    RESTART_ALWAYS,
    RESTART_UNLESS_HANDLED,
    Unmodelled,
    require,
)
from emu.native.linux.state.futexes import (
    ANY,
    HAS_WAITERS,
    OWNER,
    OWNER_DIED,
    Futexes,
    Waiter,
    key_of,
)
from emu.native.linux.state.host import host_call
from emu.native.linux.state.outside import Outside
from emu.native.linux.state.sharing import Shared
from emu.native.linux.state.table import Table
from emu.native.linux.state.tasks import Thread
from emu.native.linux.state.user import UserMemory

_WAIT, _WAKE, _, _REQUEUE, _CHECKED_REQUEUE, _WAKE_AND_CHANGE, _LOCK, _UNLOCK = range(8)
_TRY_LOCK, _WAIT_FOR_BITS, _WAKE_BITS, _LOCK_BY_CLOCK = 8, 9, 10, 13
_PRIVATE, _BY_REAL_TIME = 0x80, 0x100
_CHANGES = (lambda old, n: n, operator.add, operator.or_, lambda old, n: old & ~n, operator.xor)
_TESTS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_ROBUST_HEAD_BYTES = 24


class FutexCalls(NamedTuple):
    user: UserMemory
    thread: Thread
    futexes: Futexes
    table: Table
    world: Outside

    @inside()
    def futex(
        self, address: int, command: int, value: int, timeout: int, other: int, last: int
    ) -> int | Sleep | None:
        operation, futexes = command & ~(_PRIVATE | _BY_REAL_TIME), self.futexes
        is_real = command & _BY_REAL_TIME or operation == _LOCK
        clock = time.CLOCK_REALTIME if is_real else time.CLOCK_MONOTONIC
        bits = last & ANY if operation in (_WAIT_FOR_BITS, _WAKE_BITS) else ANY
        require(bits and not address % 4)
        key, more = key_of(self.thread, address), signed(timeout, 32)
        if operation in (_WAIT, _WAIT_FOR_BITS):
            deadline = self._deadline(timeout, None if operation == _WAIT else clock)
            require(self.user.word(address, "i") == value, errno.EAGAIN)
            if self._is_public(address, command):
                return self._sleep(key, bits, partial(self._watch, deadline, address, value))
            interruption = RESTART if deadline is None else RESTART_UNLESS_HANDLED
            return self._sleep(key, bits, partial(self._wait, deadline, interruption))
        if operation in (_WAKE, _WAKE_BITS):
            if self.world.is_live and self._is_public(address, command):
                at = self.user.memory.host_address(address)
                host_call("futex", at, _WAKE_BITS, value, 0, 0, bits)
            return futexes.wake(key, max(value, 1), bits)
        if operation in (_REQUEUE, _CHECKED_REQUEUE):
            require(value >= 0 and more >= 0 and not other % 4)
            require(
                operation == _REQUEUE or self.user.word(address, "I") == last & ANY, errno.EAGAIN
            )
            woken, moved = futexes.wake(key, value), futexes.on(key)[:more]
            for waiter in moved:
                waiter.key = key_of(self.thread, other)
            return woken + len(moved)
        if operation == _WAKE_AND_CHANGE:
            wakes_other = self._change(other, last)
            woken = futexes.wake(key, max(value, 1))
            return woken + futexes.wake(key_of(self.thread, other), max(more, 1) * wakes_other)
        if operation in (_LOCK, _LOCK_BY_CLOCK, _TRY_LOCK):
            waits = operation != _TRY_LOCK
            return self._lock(address, waits, self._deadline(timeout * waits, clock))
        if operation == _UNLOCK:
            require(self.user.word(address, "I") & OWNER == self.thread.id, errno.EPERM)
            heir = next((waiter.thread.id | HAS_WAITERS for waiter in futexes.on(key)), 0)
            self.user.pack(address, "I", heir)
            futexes.wake(key, 1)
            return 0
        raise Unmodelled(f"futex operation {operation}", errno.ENOSYS)

    def _deadline(self, address: int, clock: int | None) -> int | None:
        """Only the wait for the host looks at it, so a replay may read a clock for it too."""
        if not address:
            return None
        start = 0 if clock is None else time.clock_gettime_ns(clock)
        return after(read_time(self.user, address) - start)

    def _sleep(self, key: Hashable, bits: int, look: Callable[[bool], Block | None]) -> Sleep:
        self.futexes.add(Waiter(self.thread, key, bits))
        return Sleep(look, leave=partial(self.futexes.remove, self.thread))

    def _wait(self, deadline: int | None, interruption: int, has_expired: bool) -> Block | None:
        if not self.futexes.holds(self.thread):
            return None
        require(not has_expired, errno.ETIMEDOUT)
        return Block((), deadline, interruption, needs_guest=True)

    def _is_public(self, address: int, command: int) -> bool:
        """Whether programs outside the run may use the word too."""
        region = None if command & _PRIVATE else self.user.memory.regions.at(address)
        is_file = region and isinstance(region.backing, Shared) and region.backing.path
        return bool(is_file) and self.user.memory.allows(address, 4, READ)

    def _watch(self, deadline: int | None, address: int, value: int, _: bool) -> Block | None:
        """Another program's wake does not reach emu, so it looks for a change in the word."""
        if not self.futexes.holds(self.thread) or self.user.word(address, "i") != value:
            return None
        require(not self.world.ask("futex", lambda: has_passed(deadline), bool), errno.ETIMEDOUT)
        return soon()

    def _change(self, address: int, code: int) -> bool:
        change, test, operand = code >> 28 & 7, code >> 24 & 15, signed(code >> 12, 12)
        require(change < len(_CHANGES) and test < len(_TESTS), errno.ENOSYS)
        old = self.user.word(address, "i")
        new = _CHANGES[change](old, 1 << operand % 32 if code >> 31 & 1 else operand)
        self.user.pack(address, "I", new & ANY)
        return bool(_TESTS[test](old, signed(code, 12)))

    def _lock(self, address: int, waits: bool, deadline: int | None) -> Sleep | None:
        """A lock whose word holds its owner's id. Unlocking hands it to the first that waits."""
        own, key = self.thread.id, key_of(self.thread, address)
        require(self.user.word(address, "I") & OWNER != own, errno.EDEADLK)

        def attempt() -> Sleep | None:
            if (owner := (word := self.user.word(address, "I")) & OWNER) == own:
                return None
            if not owner:
                others = HAS_WAITERS * bool(self.futexes.on(key))
                self.user.pack(address, "I", own | word & OWNER_DIED | others)
                return None
            require(waits, errno.EAGAIN)
            require(owner in self.table.threads, errno.ESRCH)
            self.user.pack(address, "I", word | HAS_WAITERS)
            sleep = self._sleep(key, ANY, partial(self._wait, deadline, RESTART_ALWAYS))
            return sleep._replace(then=attempt)

        return attempt()

    @inside()
    def set_robust_list(self, head: int, size: int) -> None:
        require(size == _ROBUST_HEAD_BYTES)
        self.thread.robust_list = head

    @inside()
    def get_robust_list(self, id: int, address: int, size_at: int) -> None:
        require(thread := self.table.threads.get(id or self.thread.id), errno.ESRCH)
        assert thread
        self.user.pack(address, "Q", thread.robust_list)
        self.user.pack(size_at, "Q", _ROBUST_HEAD_BYTES)

    @inside()
    def set_tid_address(self, address: int) -> int:
        self.thread.id_address = address
        return self.thread.id
