"""Dead stores: those whose every byte is overwritten, or goes out of scope, before a load."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from emu.instrument.args import WORD_MASK, Arg
from emu.instrument.image import Image, Instruction
from emu.instrument.paths.analysis import Analysis
from emu.instrument.paths.table import Slicer, Table
from emu.instrument.probes import IPoint
from emu.instrument.storage import WordBuffer
from emu.instrument.threads import Thread
from emu.instrument.tool import Tool
from emu.jit import Array, Record, compiled, grown, u32, u64, when_hot
from emu.jit.language.raw import Struct, view_at

# A row's `what` is MEM_IS_WRITE for an access, or else one of these.
_LOAD, _STORE, _RETURN, _EXIT, _ESCAPE = range(5)
_FRAME_BYTES = 512  # how far below the stack pointer a return is sure to free
_LINE = 64  # bytes
_MOST_IDLE_LINES = 1 << 16
_READ = 1 << 31  # added to a store's bytes, so that they never get down to 0


class Store(NamedTuple):
    ins: Instruction
    executed: int
    dead: int
    killers: list[tuple[Instruction, int]]  # with how often each was one; the commonest first


class _Line(Struct):
    """Guest memory. After these fields comes the pending store of each byte, as a u32."""

    number: u64
    process: u64
    unused: u64
    era: u64
    held: u64  # a bit for each byte that has a pending store


class _Kills(Struct):
    store: u64
    killer: u64
    unused: u64
    times: u64


class _Shadow(Record):
    process: u64
    kills: Table
    executed: Array[u64]  # by instruction
    _lines: Table
    _era: u64  # lines of an earlier one hold nothing
    _is_returning: bool
    # These two are by pending store. A free one has the next in place of its instruction.
    _instructions: Array[u32]
    _bytes_left: Array[u32]
    _first_free: u64
    _used: u64

    def __init__(self) -> None:
        self.kills = Table(_Kills)
        self._drop_lines()

    @compiled
    def take(self, rows: Array[u64]) -> None:
        for at in range(0, len(rows), 4):
            what, ins, address, size = rows[at], rows[at + 1], rows[at + 2], rows[at + 3]
            if what <= _STORE:
                self._touch(what, ins, address, size)
            elif what == _RETURN:
                start = max(address - _FRAME_BYTES, 0) & ~7
                self._touch(what, ins, start, (address & ~7) - start)
                if not size:  # it returns to the host, which may read anything
                    self._forget()
            elif what == _ESCAPE or not self._is_returning:  # or a fault ended the routine
                self._forget()
            self._is_returning = what == _RETURN

    @compiled(inline=True)
    def _touch(self, what: u64, ins: u64, address: u64, size: u64) -> None:
        store = self._new_store(ins, size) if what == _STORE else 0
        while size:
            number, first = address // _LINE, address % _LINE
            count = min(size, _LINE - first)
            lines, touched = self._lines, (1 << count) - 1 << first & WORD_MASK
            found = (
                lines.find(number, self.process, 0) if store else lines.get(number, self.process, 0)
            )
            if found:
                line, stores = _Line.at(found), view_at(found + _Line.SIZE, 4 * _LINE).cast("I")
                if line.era != self._era:
                    line.era, line.held = self._era, 0
                lost = line.held & touched
                while lost:
                    self._lose_byte(stores[(lost & -lost).bit_length() - 1], what, ins)
                    lost &= lost - 1
                line.held = line.held | touched if store else line.held & ~touched
                for byte in range(first, first + count if store else 0):
                    stores[byte] = store
            address, size = address + count & WORD_MASK, size - count & WORD_MASK

    @compiled(inline=True)
    def _new_store(self, ins: u64, size: u64) -> u64:
        store = self._first_free
        if store:
            self._first_free = self._instructions[store]
        else:
            store = self._used = self._used + 1
            if store >= len(self._bytes_left):
                self._grow()
        self._instructions[store], self._bytes_left[store] = ins, size
        self.executed[ins] += 1
        return store

    @compiled(inline=True)
    def _lose_byte(self, store: u64, what: u64, ins: u64) -> None:
        left = self._bytes_left[store] = self._bytes_left[store] - 1 | _READ * (what == _LOAD)
        if not left:
            _Kills.at(self.kills.find(self._instructions[store], ins, 0)).times += 1
        if not left & ~_READ:
            self._instructions[store], self._first_free = self._first_free, store

    @compiled(inline=True)
    def _forget(self) -> None:
        self._era += 1
        self._first_free = self._used = 0
        if self._lines.count > _MOST_IDLE_LINES:
            self._drop_lines()

    def _drop_lines(self) -> None:
        self._lines = Table(_Line, 4 * _LINE)

    def _grow(self) -> None:
        count = 2 * self._used + 64
        self._instructions = grown(self._instructions, u32, count)
        self._bytes_left = grown(self._bytes_left, u32, count)


class DeadStores(Analysis):
    """Each store that ran. Helpers and system calls read memory unseen, so no store that is
    pending at one is dead."""

    def __init__(self, tool: Tool) -> None:
        super().__init__(tool)
        self._shadow, self._instructions = _Shadow(), list[Instruction]()
        self._buffer = WordBuffer(tool._emu.buffers, self._take, 4)
        self._follow, self._slices = when_hot(self._shadow.take), Slicer()

    def on_image(self, image: Image) -> None:
        if image.architecture.routines_nest:
            for routine in image.routines:
                routine.insert_record(IPoint.AFTER, self._buffer, _EXIT, 0, 0, 0)

    def on_ins(self, ins: Instruction) -> None:
        buffer, number = self._buffer, len(self._instructions)
        self._instructions.append(ins)
        if ins.is_load or ins.is_store:
            for point in (IPoint.AFTER, IPoint.TAKEN_BRANCH)[: 1 + ins.can_be_taken]:
                ins.insert_record(
                    point, buffer, Arg.MEM_IS_WRITE, number, Arg.MEM_ADDRESS, Arg.MEM_SIZE
                )
        stack_pointer = ins.routine.image.architecture.stack_pointer
        if ins.is_return and stack_pointer:
            top = Arg.reg(stack_pointer)
            ins.insert_record(IPoint.BEFORE, buffer, _RETURN, number, top, Arg.BRANCH_TAKEN)
        elif (ins.is_syscall and ins.reads) or not ins.known:
            ins.insert_record(IPoint.BEFORE, buffer, _ESCAPE, 0, 0, 0)

    def on_thread_switch(self, thread: Thread) -> None:
        self._shadow.process = thread.process.id

    def __iter__(self) -> Iterator[Store]:
        killers = defaultdict(list)
        for kills in self._shadow.kills:
            killers[kills.store].append((self._instructions[kills.killer], kills.times))
        for number, executed in enumerate(self._shadow.executed):
            if executed:
                own = sorted(killers[number], key=lambda kill: (-kill[1], kill[0].pc))
                yield Store(self._instructions[number], executed, sum(n for _, n in own), own)

    def _take(self, rows: memoryview) -> None:
        shadow = self._shadow
        if len(shadow.executed) < len(self._instructions):
            shadow.executed = grown(shadow.executed, u64, 2 * len(self._instructions))
        for part in self._slices(rows, 4):
            self._follow(part)
