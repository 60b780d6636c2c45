"""What the engine keeps for a thread: its shadow call stack, and its place while it waits."""

from collections.abc import Callable, Iterator

from emu.instrument.args import WORD_MASK
from emu.instrument.context import Transfer
from emu.jit.language.raw import address_of
from emu.native.engine.hooks.layout import MAX_CALL_DEPTH, PAGE, Block, Frame, reserve

THREAD_WORDS = ("came_from", "left_pc", "call_number", "has_loaded_sp")  # of the State


class CallStack:
    def __init__(self) -> None:
        self._frames = reserve(Frame.SIZE * (MAX_CALL_DEPTH + 1))
        self._outermost = address_of(self._frames)
        self.top = Frame.at(self._outermost)  # while the thread is not running
        self.top.caller_sp = self.top.return_pc = WORD_MASK
        self.last_frame = Frame.at(self._outermost + Frame.SIZE * MAX_CALL_DEPTH)

    def frames(self, top: Frame) -> Iterator[Frame]:
        """The innermost first."""
        return map(Frame.at, range(address_of(top), self._outermost, -Frame.SIZE))

    def callers(self, top: Frame) -> Iterator[int]:
        return (frame.call_pc for frame in self.frames(top) if frame.call_pc)

    def save(self, keep: Callable[[bytes], bytes]) -> list[bytes]:
        """In pages, each of which goes through `keep`."""
        size = address_of(self.top) + Frame.SIZE - self._outermost
        return [keep(self._frames[at : min(at + PAGE, size)]) for at in range(0, size, PAGE)]

    def restore(self, pages: list[bytes]) -> None:
        frames = b"".join(pages)
        self._frames[: len(frames)] = frames
        self.top = Frame.at(self._outermost + len(frames) - Frame.SIZE)

    def inherit(self, top: Frame, parent: "CallStack") -> None:
        """A forked child is in its parent's calls, but has entered no routine."""
        size = address_of(top) - parent._outermost
        self._frames[: size + Frame.SIZE] = parent._frames[: size + Frame.SIZE]
        self.top = Frame.at(self._outermost + size)
        for frame in self.frames(self.top):
            frame.on_exit = 0


class Strand:
    """The processor holds all of this but `pc` while the thread is on it."""

    transient = ("call_stack", "unfinished")  # to a Snapshot

    def __init__(self, pc: int, registers: bytes | None = None) -> None:
        self.pc, self.registers, self.call_stack = pc, registers, CallStack()
        self.unfinished: Block | None = None  # it waits in the system call that ends this
        # When that call began, in instructions, and who was watching.
        self.call_began: tuple[int, object] = 0, None
        self.transfers: list[Transfer] = []  # of the latest system call that a probe watched
        self.awaited_transfers: list[Transfer] | None = None  # the same, until that call begins
        self.words = [0] * len(THREAD_WORDS)
