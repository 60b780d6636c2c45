"""One thread of a process."""

from emu.native.arch.cpu import Cpu
from emu.native.engine.stack import CallStack
from emu.native.linux.state.signals import Signals


class Thread:
    def __init__(self, registers: Cpu, name: bytes, handlers: dict[int, bytes]) -> None:
        self.registers = registers  # the processor holds them while the thread runs
        self.name, self.call_stack, self.signals = name, CallStack(), Signals(handlers)
        self.pc = 0  # where it goes on
