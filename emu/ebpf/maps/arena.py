"""Arenas: up to 4 GiB of pages, which a program reaches by the low 32 bits of a pointer."""

from array import array as Words

from emu.ebpf.isa.integers import U32
from emu.ebpf.maps.base import Definition, Map
from emu.ebpf.maps.flags import NO_USER_CONV
from emu.ebpf.maps.slab import Slab
from emu.ebpf.runtime.data import Data
from emu.ebpf.runtime.memory import Memory
from emu.ebpf.runtime.output import Output
from emu.errors import InputError
from emu.jit import Array, array, compiled, u64
from emu.loaders.bpf.specs import ARENA_SECTIONS, PAGE

MAX_PAGES = 1 << 20
_DEFAULT_END = 0x7F01 << 32  # where a loader that chooses no address has it mapped
# A page's state, until it is written and so has the address of its bytes.
_FREE, RESERVED, UNWRITTEN = range(3)


class Arena(Map):
    """As in Linux, a page that is not allocated reads as zeros and ignores stores."""

    start: u64  # its address in user space, which pointers to it hold
    _pages: Array[u64]
    _slab: Slab
    _has_strayed: bool

    def __init__(self, memory: Memory, output: Output, definition: Definition) -> None:
        super().__init__(memory, definition)
        self._note, self.is_used = output.note, False
        self.start = self.spec.extra or _DEFAULT_END - self.max_entries * PAGE
        self.high_bits = 0 if self.flags & NO_USER_CONV else self.start & ~U32
        self._pages = array(u64, self.max_entries)
        self._slab = Slab(memory, f"a page of arena {self.name}", PAGE)
        self._gaps = {0: self.max_entries}  # the end of each run of free pages, by its start
        self._gap_starts = {self.max_entries: 0}

    def hold_globals(self, data: Data) -> None:
        """libbpf puts them in the last pages."""
        for name in data.sections.keys() & ARENA_SECTIONS:
            space = data.sections[name]
            first = self.max_entries - (count := space.stride // PAGE)
            if first < 0 or not self.take(first, count, UNWRITTEN):
                raise InputError(f"arena {self.name} has no room for {count} pages of globals")
            self.is_used = False
            self._pages[first:] = Words("Q", range(space.first, space.first + space.stride, PAGE))
            data.addresses[name] = self.start + first * PAGE

    def page_of(self, address: int) -> int:
        return (address - self.start & U32) // PAGE

    def find(self, count: int) -> int | None:
        """The first page of the smallest gap that has room; of equal gaps, the newest."""
        fitting = [start for start, end in reversed(self._gaps.items()) if end - start >= count]
        return min(fitting, key=lambda start: self._gaps[start] - start, default=None)

    def take(self, first: int, count: int, state: int) -> bool:
        end = first + count
        around = (start for start, stop in self._gaps.items() if start <= first and end <= stop)
        if (start := first if self._gaps.get(first, -1) >= end else next(around, None)) is None:
            return False
        del self._gap_starts[stop := self._gaps.pop(start)]
        self._add_gap(start, first)
        self._add_gap(end, stop)
        self._pages[first:end] = Words("Q", [state]) * count
        self.is_used = True
        return True

    def free(self, first: int, count: int) -> None:
        for page in range(first, min(first + count, self.max_entries)):
            if (state := self._pages[page]) != _FREE:
                if self._slab.has_object_at(state):
                    self._slab.free(state)
                self._pages[page] = _FREE
                start, end = self._gap_starts.pop(page, page), self._gaps.pop(page + 1, page + 1)
                self._gaps.pop(start, None)
                self._add_gap(start, end)

    def _add_gap(self, start: int, end: int) -> None:
        if start < end:
            self._gaps[start], self._gap_starts[end] = end, start

    @compiled
    def load(self, address: int, size: int) -> int:
        if address % PAGE + size <= PAGE:
            place = self._locate(address, False)
            return self._memory.read_int(place, size) if place else 0
        value = 0
        for n in range(size):
            if place := self._locate(address + n, False):
                value |= self._memory.read_int(place, 1) << 8 * n
        return value

    @compiled
    def store(self, address: int, size: int, value: int) -> None:
        step = size if address % PAGE + size <= PAGE else 1
        for n in range(0, size, step):
            if place := self._locate(address + n, True):
                self._memory.write_int(place, step, value >> 8 * n)

    @compiled(inline=True)
    def _locate(self, address: int, writes: bool) -> int:
        """Its address in guest memory, or 0 if it has none."""
        page = (address - self.start & U32) // PAGE
        state = self._pages[page] if page < len(self._pages) else _FREE
        if state == UNWRITTEN and writes:
            self._pages[page] = state = self._slab.take()
            self._memory.backing(state)[:] = bytes(PAGE)
        elif state < UNWRITTEN and not self._has_strayed:
            self._stray()
        return state + address % PAGE if state > UNWRITTEN else 0

    def _stray(self) -> None:
        self._has_strayed = True
        self._note(f"an access to arena {self.name} found no page, so it read 0 or was dropped")
