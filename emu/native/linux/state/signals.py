"""A thread's signals. The guest may set up handlers, but emu never runs one."""

import struct

from emu.errors import Fault
from emu.native.arch.faults import unsupported
from emu.native.linux.state.errors import Exited

_IN_ORDER = """HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD
CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS"""
_NAMES = _IN_ORDER.split()
_NUMBERS = {name: number for number, name in enumerate(_NAMES, 1)}
LAST = 64
_HARMLESS = {_NUMBERS[name] for name in ("CHLD", "CONT", "URG", "WINCH")}
UNCATCHABLE = {_NUMBERS["KILL"], _NUMBERS["STOP"]}
_DEFAULT, _IGNORE = 0, 1
DELIVERY = "signal delivery"


class Signals:
    def __init__(self, actions: dict[int, bytes]) -> None:
        self.actions = actions  # its process's
        self.blocked = self.pending = 0
        self.stack = struct.pack("<QiI8x", 0, 2, 0)  # disabled

    def handler(self, number: int) -> int:
        return int.from_bytes(self.actions.get(number, b"")[:8], "little")

    def send(self, number: int) -> None:
        self.pending |= signal_bit(number)
        self.deliver()

    def deliver(self) -> None:
        for number in range(1, LAST + 1):
            if self.pending & ~self.blocked & signal_bit(number):
                self.pending &= ~signal_bit(number)
                handler = self.handler(number)
                if handler > _IGNORE:
                    raise unsupported(DELIVERY, f"the program has a handler for {_name(number)}")
                if handler == _DEFAULT and number not in _HARMLESS:
                    raise Fault(
                        f"the program was ended by the signal {_name(number)}", kind="signal"
                    )

    def break_pipe(self, notes: list[str]) -> None:
        """Dying when the reader has gone, as in `yes | head`, is no fault."""
        number = _NUMBERS["PIPE"]
        if self.handler(number) == _DEFAULT and not self.blocked & signal_bit(number):
            notes.append("the program was ended by SIGPIPE, since its reader had gone")
            raise Exited(128 + number)
        self.send(number)

    def hint_for(self, fault: Fault) -> str | None:
        for name in ("SEGV", "FPE", "ILL", "TRAP"):
            if f"(SIG{name})" in fault.reason and self.handler(_NUMBERS[name]) > _IGNORE:
                return (
                    f"the program has a handler for SIG{name}, but emu does not support {DELIVERY}"
                )
        return None


def signal_bit(number: int) -> int:
    return 1 << number - 1


def _name(number: int) -> str:
    return f"SIG{_NAMES[number - 1]}" if number <= len(_NAMES) else f"number {number}"
