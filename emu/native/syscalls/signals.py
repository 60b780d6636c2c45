"""Signals. The guest may set up handlers, but emu never runs one."""

from __future__ import annotations

import errno
import os
import struct
from typing import TYPE_CHECKING, NoReturn

from emu.errors import Fault
from emu.native.faults import unsupported
from emu.native.syscalls.base import Exited, failure, inside, pack, unpack

if TYPE_CHECKING:
    from emu.native.process import Process

_NAMES = [
    "HUP",
    "INT",
    "QUIT",
    "ILL",
    "TRAP",
    "ABRT",
    "BUS",
    "FPE",
    "KILL",
    "USR1",
    "SEGV",
    "USR2",
    "PIPE",
    "ALRM",
    "TERM",
    "STKFLT",
    "CHLD",
    "CONT",
    "STOP",
    "TSTP",
    "TTIN",
    "TTOU",
    "URG",
    "XCPU",
    "XFSZ",
    "VTALRM",
    "PROF",
    "WINCH",
    "IO",
    "PWR",
    "SYS",
]
_NUMBERS = {name: number for number, name in enumerate(_NAMES, 1)}
_LAST = 64
_HARMLESS = {_NUMBERS[name] for name in ("CHLD", "CONT", "URG", "WINCH")}
_UNCATCHABLE = {_NUMBERS["KILL"], _NUMBERS["STOP"]}
_DEFAULT, _IGNORE = 0, 1
_ACTION_BYTES = 32
_DELIVERY = "signal delivery"


class Signals:
    def __init__(self) -> None:
        self.actions: dict[int, bytes] = {}
        self.blocked = self.pending = 0
        self.stack = struct.pack("<QiI8x", 0, 2, 0)  # disabled

    def handler(self, number: int) -> int:
        return int.from_bytes(self.actions.get(number, b"")[:8], "little")

    def send(self, number: int) -> None:
        self.pending |= _bit(number)
        self.deliver()

    def deliver(self) -> None:
        for number in range(1, _LAST + 1):
            if self.pending & ~self.blocked & _bit(number):
                self.pending &= ~_bit(number)
                handler = self.handler(number)
                if handler > _IGNORE:
                    raise unsupported(_DELIVERY, f"the program has a handler for {_name(number)}")
                if handler == _DEFAULT and number not in _HARMLESS:
                    raise Fault(
                        f"the program was ended by the signal {_name(number)}", kind="signal"
                    )

    def break_pipe(self, process: Process) -> None:
        """Dying when the reader has gone, as in `yes | head`, is no fault."""
        number = _NUMBERS["PIPE"]
        if self.handler(number) == _DEFAULT and not self.blocked & _bit(number):
            process.notes.append("the program was ended by SIGPIPE, since its reader had gone")
            raise Exited(128 + number)
        self.send(number)

    def hint_for(self, fault: Fault) -> str | None:
        for name in ("SEGV", "FPE", "ILL", "TRAP"):
            if f"(SIG{name})" in fault.reason and self.handler(_NUMBERS[name]) > _IGNORE:
                return (
                    f"the program has a handler for SIG{name}, but emu does not support {_DELIVERY}"
                )
        return None


def _bit(number: int) -> int:
    return 1 << number - 1


def _name(number: int) -> str:
    return f"SIG{_NAMES[number - 1]}" if number <= len(_NAMES) else f"number {number}"


@inside()
def rt_sigaction(process: Process, number: int, new: int, old: int, size: int) -> None:
    if not 0 < number <= _LAST or size != 8 or (new and number in _UNCATCHABLE):
        raise failure(errno.EINVAL)
    actions = process.signals.actions
    previous = actions.get(number, bytes(_ACTION_BYTES))
    if new:
        actions[number] = process.memory.read(new, _ACTION_BYTES)
    if old:
        process.put(old, previous)


@inside()
def rt_sigprocmask(process: Process, how: int, new: int, old: int, size: int) -> None:
    signals, previous = process.signals, process.signals.blocked
    if size != 8 or (new and how not in range(3)):
        raise failure(errno.EINVAL)
    if new:
        mask = unpack(process, "Q", new)[0] & ~sum(map(_bit, _UNCATCHABLE))
        signals.blocked = (previous | mask, previous & ~mask, mask)[how]
    if old:
        pack(process, old, "Q", previous)
    if signals.pending:
        signals.deliver()


@inside()
def rt_sigpending(process: Process, address: int, size: int) -> None:
    pack(process, address, "Q", process.signals.pending)


@inside()
def sigaltstack(process: Process, new: int, old: int) -> None:
    previous = process.signals.stack
    if new:
        process.signals.stack = process.memory.read(new, len(previous))
    if old:
        process.put(old, previous)


@inside("tkill")
def kill(process: Process, target: int, number: int) -> None:
    """The guest can signal itself alone; any other process might be emu's."""
    if not 0 <= number <= _LAST:
        raise failure(errno.EINVAL)
    if target not in (0, process.outside.ask("getpid", os.getpid, int)):
        raise failure(errno.EPERM)
    if number:
        process.signals.send(number)


@inside()
def tgkill(process: Process, group: int, thread: int, number: int) -> None:
    kill(process, thread, number)


@inside("rt_sigsuspend", "rt_sigtimedwait", "rt_sigreturn")
def pause(process: Process, *ignored: int) -> NoReturn:
    raise unsupported(_DELIVERY, "the program waits for a signal")


@inside()
def alarm(process: Process, seconds: int) -> None:
    if seconds:
        raise unsupported(_DELIVERY, "the program set a timer that would send it a signal")


@inside()
def setitimer(process: Process, which: int, new: int, old: int) -> None:
    alarm(process, bool(new) and any(unpack(process, "16x2q", new)))
    if old:
        process.put(old, bytes(32))
