"""Signals: their numbers, what a process does with each, and those that wait to be delivered."""

import struct
from typing import NamedTuple

_IN_ORDER = """HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD
CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS"""
_NAMES = _IN_ORDER.split()
KILL, SEGV, PIPE, ALRM, CHLD, CONT, STOP, VTALRM, PROF = 9, 11, 13, 14, 17, 18, 19, 26, 27
XFSZ, FIRST_QUEUED, LAST = 25, 32, 64
DEFAULT, IGNORE = 0, 1  # handlers
NO_STOPS, NO_ZOMBIES, HAS_RESTORER, ON_STACK = 1, 2, 1 << 26, 1 << 27  # an action's flags
RESTARTS, NO_DEFER, ONE_SHOT = 1 << 28, 1 << 30, 1 << 31
FROM_USER, FROM_TIMER, FROM_THREAD = 0, -2, -6  # a signal's codes
IN_USE, DISABLED, DISARMS = 1, 2, 1 << 31  # flags of an alternate stack
INFO_BYTES = 128


def signal_bit(number: int) -> int:
    return 1 << number - 1


def _mask_of(names: str) -> int:
    return sum(1 << _NAMES.index(name) for name in names.split())


HARMLESS, STOPPING = _mask_of("CHLD CONT URG WINCH"), _mask_of("STOP TSTP TTIN TTOU")
UNCATCHABLE, SYNCHRONOUS = _mask_of("KILL STOP"), _mask_of("ILL TRAP BUS FPE SEGV SYS")
DUMPS_CORE = SYNCHRONOUS | _mask_of("QUIT ABRT XCPU XFSZ")


def signal_name(number: int) -> str:
    return f"SIG{_NAMES[number - 1]}" if number <= len(_NAMES) else f"SIGRT{number - FIRST_QUEUED}"


def signal_info(number: int, code: int, layout: str = "", *fields: int) -> bytes:
    """A siginfo_t, whose first byte is its number."""
    return struct.pack("<i4xi4x" + layout, number, code, *fields).ljust(INFO_BYTES, b"\0")


def signalfd_record(info: bytes) -> bytes:
    number, error, code, sender, user, value = struct.unpack_from("<3i4x2IQ", info)
    timer = (sender, user) if code == FROM_TIMER else (0, 0)
    who = (0, 0) if code == FROM_TIMER else (sender, user)
    word = value & 0xFFFFFFFF
    status, given = (word, (0, 0)) if number == CHLD and code > 0 else (0, (word, value))
    record = struct.pack("<3i2I4xI4xI4x2IQ", number, error, code, *who, *timer, status, *given)
    return record.ljust(INFO_BYTES, b"\0")


class Action(NamedTuple):
    handler: int = DEFAULT
    flags: int = 0
    restorer: int = 0
    mask: int = 0


class Actions(dict[int, Action]):
    def __missing__(self, number: int) -> Action:
        return Action()

    def ignores(self, number: int) -> bool:
        handler = self[number].handler
        return handler == IGNORE or (handler == DEFAULT and bool(HARMLESS & signal_bit(number)))

    def without_handlers(self) -> "Actions":
        return Actions(
            {n: Action(IGNORE) for n, action in self.items() if action.handler == IGNORE}
        )


class Pending:
    def __init__(self) -> None:
        self.mask = 0
        self._queue: list[bytes] = []

    def add(self, info: bytes) -> None:
        """Only real-time signals queue, and a timer has one in the queue at most."""
        bit, is_timer = signal_bit(info[0]), info[8] == FROM_TIMER & 0xFF
        if self.mask & bit and info[0] < FIRST_QUEUED:
            return
        if not (is_timer and any(other[:20] == info[:20] for other in self._queue)):
            self._queue.append(info)
            self.mask |= bit

    def first(self, wanted: int) -> bytes | None:
        if not (mask := self.mask & wanted):
            return None
        mask = mask & SYNCHRONOUS or mask
        number = (mask & -mask).bit_length()
        return next(info for info in self._queue if info[0] == number)

    def take(self, wanted: int) -> bytes | None:
        if info := self.first(wanted):
            self._queue.remove(info)
            if all(other[0] != info[0] for other in self._queue):
                self.mask &= ~signal_bit(info[0])
        return info

    def discard(self, mask: int) -> None:
        self._queue = [info for info in self._queue if not mask & signal_bit(info[0])]
        self.mask &= ~mask


class AlternateStack(NamedTuple):
    base: int = 0
    flags: int = 0
    size: int = 0

    def holds(self, sp: int) -> bool:
        return self.base < sp <= self.base + self.size and not self.flags & DISARMS

    def packed(self, sp: int) -> bytes:
        state = IN_USE * self.holds(sp) if self.size else DISABLED
        return struct.pack("<QI4xQ", self.base, self.flags & DISARMS | state, self.size)

    @classmethod
    def unpacked(cls, data: bytes) -> "AlternateStack":
        return cls(*struct.unpack("<QI4xQ", data))
