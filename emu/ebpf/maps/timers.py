"""Timers and work in maps' values. They run between invocations, as the clock stands in one."""

from emu.ebpf.isa.integers import WORD
from emu.ebpf.maps.base import KeyedMap
from emu.ebpf.maps.entries import Entries
from emu.ebpf.maps.table import MapTable
from emu.ebpf.runtime.clock import Clock
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import OFFSET_MASK, Memory
from emu.jit import Array, Record, array, compiled, grown, load, store, u8, u64, virtual

# The words of a timer's row. CALLBACK is a pc plus 1, and START the serial number of the start
# that is pending; either is 0 for none.
ADDRESS, SERIAL, MAP, CALLBACK, START = 0, 16, 24, 32, 40
_WIDTH = 3  # of a start: its expiry, its serial number and its timer's address


class _Starts(Record):
    """A binary heap, the soonest first. Some are stale."""

    used: u64
    words: Array[u64]

    @compiled
    def push(self, expiry: int, serial: int, address: int) -> None:
        if (at := self.used) == len(self.words):
            self._enlarge()
        words, self.used = self.words, at + _WIDTH
        while at and not self._is_before(above := (at // _WIDTH - 1) // 2 * _WIDTH, expiry, serial):
            words[at : at + _WIDTH], at = words[above : above + _WIDTH], above
        words[at], words[at + 1], words[at + 2] = expiry, serial, address

    @compiled
    def pop(self) -> tuple[int, int, int]:
        words, at, last = self.words, 0, self.used - _WIDTH
        first, self.used = (words[0], words[1], words[2]), last
        while (below := 2 * at + _WIDTH) < last:
            other = below + _WIDTH
            if other < last and self._is_before(other, words[below], words[below + 1]):
                below = other
            if not self._is_before(below, words[last], words[last + 1]):
                break
            words[at : at + _WIDTH], at = words[below : below + _WIDTH], below
        words[at : at + _WIDTH] = words[last : last + _WIDTH]
        return first

    @compiled(inline=True)
    def _is_before(self, at: int, expiry: int, serial: int) -> bool:
        return self.words[at] < expiry or (self.words[at] == expiry and self.words[at + 1] < serial)

    def _enlarge(self) -> None:
        self.words = grown(self.words, u64, 2 * self.used + 8 * _WIDTH)


class Timers(Record):
    """A timer's field holds its serial number, so wiping the field is all it takes to free one."""

    soonest: u64 = WORD  # no timer expires before it
    running: u64  # the serial number of the one whose callback is
    _serial: u64
    _rows: Entries
    _key: memoryview  # the address that was last looked for
    _queue: _Starts
    _expired: _Starts
    _memory: Memory
    _clock: Clock
    _maps: MapTable
    _run: Invocation

    def __init__(self, memory: Memory, clock: Clock, maps: MapTable, run: Invocation) -> None:
        self._memory, self._clock, self._maps, self._run = memory, clock, maps, run
        self._rows, self._queue, self._expired = Entries(8, 32), _Starts(), _Starts()
        self._key = array(u8, 8)

    @compiled
    def at(self, address: int) -> memoryview:
        """Its row; empty for a field that has not been initialised."""
        serial, row = self._memory.read_int(address, 8), self._row(address)
        return row if row and load(row, SERIAL, 8) == serial else row[:0]

    @compiled
    def create(self, handle: int, address: int) -> None:
        row = self._row(address) or self._rows.add(self._key, address)
        self._serial += 1
        row[SERIAL:] = bytes(len(row) - SERIAL)
        store(row, SERIAL, 8, self._serial)
        store(row, MAP, 8, handle)
        self._memory.write_int(address, 8, self._serial)

    @compiled
    def start(self, timer: memoryview, expiry: int) -> None:
        self._serial += 1
        store(timer, START, 8, self._serial)
        if self._queue.used > 2 * _WIDTH * self._rows.size:
            self._drop_stale()
        self._queue.push(min(expiry, WORD), self._serial, load(timer, ADDRESS, 8))
        self.soonest = min(self.soonest, expiry)

    @compiled
    def may_be_due(self) -> bool:
        return self._clock.now >= self.soonest

    @virtual  # so that it is compiled only for a program that has timers
    @compiled
    def fire(self) -> None:
        """Run each callback that is due. A timer that one of them starts has to wait."""
        queue, expired = self._queue, self._expired
        expired.used = 0
        while queue.used and queue.words[0] <= self._clock.now:
            expiry, start, address = queue.pop()
            expired.push(expiry, start, address)
        self.soonest = queue.words[0] if queue.used else WORD
        while expired.used:
            _, start, address = expired.pop()
            if timer := self._pending(start, address):
                self._call(timer, address & ~OFFSET_MASK)

    @compiled
    def _call(self, timer: memoryview, value: int) -> None:
        map_, callback = self._maps.living(load(timer, MAP, 8)), load(timer, CALLBACK, 8)
        if map_ is None or not callback or not (key := map_.lend_key_of(value)):
            return
        store(timer, START, 8, 0)
        self.running = load(timer, SERIAL, 8)
        try:
            self._run.tier.call(callback - 1, map_.handle, key, value, 0, 0, 0)
        except BaseException:
            self._settle(map_, key)
            raise
        self._settle(map_, key)

    @compiled
    def _settle(self, map_: KeyedMap, key: int) -> None:
        map_.key_slab.free(key)
        self.running = 0

    @compiled
    def _row(self, address: int) -> memoryview:
        store(self._key, 0, 8, address)
        return self._rows.find(self._key)

    @compiled
    def _pending(self, start: int, address: int) -> memoryview:
        timer = self.at(address)
        return timer if timer and load(timer, START, 8) == start else timer[:0]

    @compiled(inline=False)
    def _drop_stale(self) -> None:
        queue, used = self._queue, self._queue.used
        queue.used = 0
        for at in range(0, used, _WIDTH):
            expiry, start, address = queue.words[at], queue.words[at + 1], queue.words[at + 2]
            if self._pending(start, address):
                queue.push(expiry, start, address)
