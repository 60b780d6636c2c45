"""A thread's shadow call stack, which the hooks keep."""

import ctypes
from collections.abc import Iterator

from emu.instrument.args import WORD_MASK
from emu.native.engine.hooks.layout import MAX_CALL_DEPTH, CallFrame, address_of, reserve

_FRAME_BYTES = ctypes.sizeof(CallFrame)


class CallStack:
    def __init__(self) -> None:
        self._frames = reserve(_FRAME_BYTES * (MAX_CALL_DEPTH + 1))
        self._outermost = address_of(self._frames)
        self.top = self._outermost  # while the thread is not running
        self.last_frame = self.top + _FRAME_BYTES * MAX_CALL_DEPTH
        outermost = CallFrame.from_address(self.top)
        outermost.caller_sp = outermost.return_pc = WORD_MASK

    def callers(self, top: int) -> Iterator[int]:
        for address in range(top, self._outermost, -_FRAME_BYTES):
            if pc := CallFrame.from_address(address).call_pc:
                yield pc
