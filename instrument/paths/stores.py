"""Dead stores: those whose every byte is overwritten, or goes out of scope, before a load."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from emu.instrument.args import Arg
from emu.instrument.image import Image, Instruction
from emu.instrument.paths.analysis import Analysis
from emu.instrument.probes import IPoint
from emu.instrument.storage import Rows
from emu.instrument.tool import Tool

# A row's `what` is MEM_IS_WRITE for an access, or else one of these.
_LOAD, _STORE, _RETURN, _EXIT, _ESCAPE = range(5)
_FRAME_BYTES = 512  # how far below the stack pointer a return is sure to free


class Store(NamedTuple):
    ins: Instruction
    executed: int
    dead: int
    killers: list[tuple[Instruction, int]]  # with how often each was one; the commonest first


class _Pending:
    __slots__ = ("pc", "unread_words")

    def __init__(self, pc: int) -> None:
        self.pc, self.unread_words = pc, 0


class DeadStores(Analysis):
    """Each store that ran. Helpers and system calls read memory unseen, so no store that is
    pending at one is dead."""

    def __init__(self, tool: Tool) -> None:
        super().__init__(tool)
        self._buffer = tool.buffer(self._take, ["what", "pc", "address", "size"])
        self._instructions: dict[int, Instruction] = {}
        self._is_returning = False
        # For each 8-byte word, the stores that it still holds bytes of, with a mask of those.
        self._words: dict[int, list[tuple[_Pending, int]]] = {}
        self._executed: Counter[int] = Counter()
        self._killed: Counter[tuple[int, int]] = Counter()  # by the store's pc and its killer's

    def on_image(self, image: Image) -> None:
        if image.architecture.routines_nest:
            for routine in image.routines:
                routine.insert_record(IPoint.AFTER, self._buffer, _EXIT, Arg.PC, 0, 0)

    def on_ins(self, ins: Instruction) -> None:
        buffer = self._buffer
        if ins.is_load or ins.is_store:
            self._instructions[ins.pc] = ins
            for point in (IPoint.AFTER, IPoint.TAKEN_BRANCH)[: 1 + ins.can_be_taken]:
                ins.insert_record(
                    point, buffer, Arg.MEM_IS_WRITE, Arg.PC, Arg.MEM_ADDRESS, Arg.MEM_SIZE
                )
        stack_pointer = ins.routine.image.architecture.stack_pointer
        if ins.is_return and stack_pointer:
            self._instructions[ins.pc] = ins
            top = Arg.reg(stack_pointer)
            ins.insert_record(IPoint.BEFORE, buffer, _RETURN, Arg.PC, top, Arg.BRANCH_TAKEN)
        elif (ins.is_syscall and ins.reads) or not ins.known:
            ins.insert_record(IPoint.BEFORE, buffer, _ESCAPE, 0, 0, 0)

    def __iter__(self) -> Iterator[Store]:
        killers = defaultdict(list)
        for (pc, killer), count in sorted(self._killed.items(), key=lambda e: (-e[1], e[0])):
            killers[pc].append((self._instructions[killer], count))
        for pc, executed in self._executed.items():
            dead = sum(count for _, count in killers[pc])
            yield Store(self._instructions[pc], executed, dead, killers[pc])

    def _take(self, rows: Rows) -> None:
        for what, pc, address, size in rows.tolist():
            if what <= _STORE:
                self._access(pc, address, size, _Pending(pc) if what == _STORE else None)
            elif what == _RETURN:
                self._free_frame(pc, address)
                if not size:  # it returns to the host, which may read anything
                    self._words.clear()
            elif what == _ESCAPE or not self._is_returning:  # or a fault ended the routine
                self._words.clear()
            self._is_returning = what == _RETURN

    def _access(self, pc: int, address: int, size: int, store: _Pending | None) -> None:
        words, word, rest = self._words, address >> 3, (1 << size) - 1 << (address & 7)
        while rest:
            touched, kept = rest & 0xFF, []
            for earlier, held in words.pop(word, ()):
                if not held & touched:
                    kept.append((earlier, held))
                elif store and held & ~touched:
                    kept.append((earlier, held & ~touched))
                elif store:
                    self._lose_word(earlier, pc)
            if store:
                store.unread_words += 1
                kept.append((store, touched))
            if kept:
                words[word] = kept
            word, rest = word + 1, rest >> 8
        if store:
            self._executed[pc] += 1

    def _free_frame(self, pc: int, top: int) -> None:
        for word in self._words.keys() & range(top - _FRAME_BYTES >> 3, top >> 3):
            for store, _ in self._words.pop(word):
                self._lose_word(store, pc)

    def _lose_word(self, store: _Pending, killer: int) -> None:
        """A word that was read is never lost, so its store never gets down to 0."""
        store.unread_words -= 1
        if not store.unread_words:
            self._killed[store.pc, killer] += 1
