"""Call stacks that a program switches between by loading the stack pointer."""

from typing import NamedTuple

from emu.instrument.args import WORD_MASK
from emu.instrument.instrumentation import Instrumentation
from emu.jit.language.raw import address_of, view_at
from emu.native.engine.hooks.layout import MAX_CALL_DEPTH, Frame
from emu.native.engine.hooks.programs import unwind
from emu.native.engine.processor import Processor

_RESUMABLE_FRAMES = 8  # a longjmp back may go to a caller of the function that left


class Suspended(NamedTuple):
    stack: object  # as tools know it
    frames: bytes
    pointers: set[int]  # what the stack pointer can be when it is resumed


class Coroutines:
    def __init__(self, processor: Processor, tools: Instrumentation | None) -> None:
        self._processor, self._state, self._tools = processor, processor.state, tools
        self.suspended: dict[int, Suspended] = {}  # by each of its pointers

    def leap(self, pc: int, sp: int) -> int:
        """A return or a jump has followed a load of the stack pointer."""
        first, top = self._first, address_of(self._state.top)
        calls = 0
        for address in range(top, first - 1, -Frame.SIZE):
            frame = Frame.at(address)
            if frame.caller_sp == sp:  # a longjmp or an exception
                return 0
            calls += not frame.open_routine
            if calls and frame.caller_sp > sp:
                break
        if resumed := self.suspended.get(sp):
            self._forget(resumed)
            self._suspend()
            self._resume(resumed)
        elif calls and self._processor.images.starts_routine(pc):
            self._suspend()
            above = sp + self._state.call_push  # as if it had been called
            call = Frame(caller_sp=max(above, sp + 1), return_pc=WORD_MASK)
            self._resume(Suspended(object(), bytes(view_at(address_of(call), Frame.SIZE)), set()))
        return 0

    def close(self) -> None:
        """Fire the exits of what is open in those that are suspended."""
        while self.suspended:
            self._close(next(iter(self.suspended.values())))

    @property
    def _first(self) -> int:
        """Where the running thread's frames start, after the one that is always there."""
        return address_of(self._state.last_frame) - Frame.SIZE * (MAX_CALL_DEPTH - 1)

    def _save(self) -> Suspended:
        first, top = self._first, address_of(self._state.top)
        addresses = range(top, first - 1, -Frame.SIZE)[:_RESUMABLE_FRAMES]
        pointers = {Frame.at(address).caller_sp for address in addresses} - {WORD_MASK - 1}
        frames = bytes(view_at(first, top + Frame.SIZE - first))
        return Suspended(self._tools and self._tools.stack, frames, pointers)

    def _suspend(self) -> None:
        running = self._save()
        for pointer in running.pointers:
            if ended := self.suspended.get(pointer):  # its memory is in use again
                self._close(ended)
            self.suspended[pointer] = running

    def _resume(self, suspended: Suspended) -> None:
        first, frames = self._first, suspended.frames
        view_at(first, len(frames))[:] = frames
        self._state.top = Frame.at(first + len(frames) - Frame.SIZE)
        if self._tools:
            self._tools.switch_stack(suspended.stack)

    def _forget(self, suspended: Suspended) -> None:
        for pointer in suspended.pointers:
            del self.suspended[pointer]

    def _close(self, suspended: Suspended) -> None:
        running = self._save()
        self._forget(suspended)
        self._resume(suspended)
        self._processor.call_hook(unwind, self._state, WORD_MASK)
        self._resume(running)
