"""Setting up signals, and sending them."""

import errno
import os
from typing import NamedTuple, NoReturn

from emu.native.arch.faults import unsupported
from emu.native.linux.calls.base import inside
from emu.native.linux.state.errors import failure
from emu.native.linux.state.outside import Outside
from emu.native.linux.state.signals import DELIVERY, LAST, UNCATCHABLE, Signals, signal_bit
from emu.native.linux.state.user import UserMemory

_ACTION_BYTES = 32


class SignalCalls(NamedTuple):
    user: UserMemory
    signals: Signals
    outside: Outside

    @inside()
    def rt_sigaction(self, number: int, new: int, old: int, size: int) -> None:
        if not 0 < number <= LAST or size != 8 or (new and number in UNCATCHABLE):
            raise failure(errno.EINVAL)
        actions = self.signals.actions
        previous = actions.get(number, bytes(_ACTION_BYTES))
        if new:
            actions[number] = self.user.memory.read(new, _ACTION_BYTES)
        if old:
            self.user.put(old, previous)

    @inside()
    def rt_sigprocmask(self, how: int, new: int, old: int, size: int) -> None:
        signals, previous = self.signals, self.signals.blocked
        if size != 8 or (new and how not in range(3)):
            raise failure(errno.EINVAL)
        if new:
            mask = self.user.unpack("Q", new)[0] & ~sum(map(signal_bit, UNCATCHABLE))
            signals.blocked = (previous | mask, previous & ~mask, mask)[how]
        if old:
            self.user.pack(old, "Q", previous)
        if signals.pending:
            signals.deliver()

    @inside()
    def rt_sigpending(self, address: int, size: int) -> None:
        self.user.pack(address, "Q", self.signals.pending)

    @inside()
    def sigaltstack(self, new: int, old: int) -> None:
        previous = self.signals.stack
        if new:
            self.signals.stack = self.user.memory.read(new, len(previous))
        if old:
            self.user.put(old, previous)

    @inside("tkill")
    def kill(self, target: int, number: int) -> None:
        """The guest can signal itself alone; any other process might be emu's."""
        if not 0 <= number <= LAST:
            raise failure(errno.EINVAL)
        if target not in (0, self.outside.ask("getpid", os.getpid, int)):
            raise failure(errno.EPERM)
        if number:
            self.signals.send(number)

    @inside()
    def tgkill(self, group: int, thread: int, number: int) -> None:
        self.kill(thread, number)

    @inside("rt_sigsuspend", "rt_sigtimedwait", "rt_sigreturn")
    def pause(self, *ignored: int) -> NoReturn:
        raise unsupported(DELIVERY, "the program waits for a signal")

    @inside()
    def alarm(self, seconds: int) -> None:
        if seconds:
            raise unsupported(DELIVERY, "the program set a timer that would send it a signal")

    @inside()
    def setitimer(self, which: int, new: int, old: int) -> None:
        self.alarm(bool(new) and any(self.user.unpack("16x2q", new)))
        if old:
            self.user.put(old, bytes(32))
