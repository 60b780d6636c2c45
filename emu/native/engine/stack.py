"""A thread's shadow call stack, which the hooks keep."""

from collections.abc import Iterator

from emu.instrument.args import WORD_MASK
from emu.jit.language.raw import address_of
from emu.native.engine.hooks.layout import MAX_CALL_DEPTH, Frame, reserve


class CallStack:
    def __init__(self) -> None:
        self._frames = reserve(Frame.SIZE * (MAX_CALL_DEPTH + 1))
        self._outermost = address_of(self._frames)
        self.top = Frame.at(self._outermost)  # while the thread is not running
        self.top.caller_sp = self.top.return_pc = WORD_MASK
        self.last_frame = Frame.at(self._outermost + Frame.SIZE * MAX_CALL_DEPTH)

    def callers(self, top: Frame) -> Iterator[int]:
        for address in range(address_of(top), self._outermost, -Frame.SIZE):
            if pc := Frame.at(address).call_pc:
                yield pc
