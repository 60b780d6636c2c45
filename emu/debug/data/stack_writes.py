"""Which instruction last wrote each byte of an open call's frame."""

from emu.jit import Array, Record, array, compiled, grown, u64

_FRAME_BYTES = 1 << 15  # the most that a call can have
_PC_BITS = 32
_PC_MASK = (1 << _PC_BITS) - 1


class StackWrites(Record):
    """What a call has not written is left over from earlier ones."""

    open: int  # routines, each with a word in the next two arrays, and a row of `_writers`
    _pointers: Array[u64]  # just past its frame
    _marks: Array[u64]  # the number of its call, and under that, the pc of the last that it made
    _writers: Array[u64]  # a mark for each byte, down from the pointer
    _calls: u64

    def __init__(self) -> None:
        self._pointers, self._marks, self._writers = (array(u64, 0) for _ in range(3))

    @compiled
    def enter(self, pointer: int) -> None:
        if self.open == len(self._marks):
            self._grow(2 * self.open + 1)
        self._calls = self._calls % _PC_MASK + 1
        self._pointers[self.open], self._marks[self.open] = pointer, self._calls << _PC_BITS
        self.open += 1

    @compiled
    def leave(self) -> None:
        self.open -= 1

    @compiled
    def reach(self, pc: int) -> None:
        """The innermost routine is about to call, or has written."""
        self._marks[self.open - 1] = self._marks[self.open - 1] & ~_PC_MASK | pc

    @compiled
    def add(self, pc: int, address: int, size: int) -> None:
        self.reach(pc)
        if (owner := self._owner(address)) >= 0:
            below, row = self._pointers[owner] - address, owner * _FRAME_BYTES
            for at in range(row + max(below - size, 0), row + below):
                self._writers[at] = self._marks[owner]

    def writer(self, address: int) -> int | None:
        """As `Scope.writer`."""
        if (owner := self._owner(address)) < 0:
            return None
        mark = self._writers[owner * _FRAME_BYTES + self._pointers[owner] - address - 1]
        return None if (mark ^ self._marks[owner]) >> _PC_BITS else mark & _PC_MASK

    @compiled
    def _owner(self, address: int) -> int:
        """The last with the nearest pointer above it, since a tail call takes over a frame."""
        owner, nearest = -1, _FRAME_BYTES
        for each in range(self.open):
            if 0 < self._pointers[each] - address <= nearest:
                owner, nearest = each, self._pointers[each] - address
        return owner

    def _grow(self, count: int) -> None:
        self._pointers = grown(self._pointers, u64, count)
        self._marks = grown(self._marks, u64, count)
        self._writers = grown(self._writers, u64, count * _FRAME_BYTES)
