"""Timers and work in maps' values. They run between invocations, as the clock stands in one."""

import heapq
from collections.abc import Iterator

from emu.ebpf.isa.integers import WORD
from emu.ebpf.maps.base import KeyedMap
from emu.ebpf.runtime.clock import Clock
from emu.ebpf.runtime.memory import OFFSET_MASK, Memory
from emu.jit import Record, compiled, u64


class Timer:
    def __init__(self, map_: KeyedMap, address: int, serial: int) -> None:
        self.map, self.address, self.serial = map_, address, serial
        self.callback: int | None = None  # its pc
        self.start: int | None = None  # the serial number of the start that is pending


class Timers(Record):
    """A timer's field holds its serial number, so wiping the field is all it takes to free one."""

    soonest: u64 = WORD  # no timer expires before it
    _clock: Clock

    def __init__(self, memory: Memory, clock: Clock) -> None:
        self._memory, self._clock, self._serial = memory, clock, 0
        self._by_address: dict[int, Timer] = {}
        self._queue: list[tuple[int, int, Timer]] = []  # by expiry, with some that are stale
        self.running: Timer | None = None

    def at(self, address: int) -> Timer | None:
        """None for a field that has not been initialised."""
        serial, timer = self._memory.read_int(address, 8), self._by_address.get(address)
        return timer if timer and timer.serial == serial else None

    def create(self, map_: KeyedMap, address: int) -> None:
        self._serial += 1
        self._by_address[address] = timer = Timer(map_, address, self._serial)
        self._memory.write_int(address, 8, timer.serial)

    def start(self, timer: Timer, expiry: int) -> None:
        timer.start = self._serial = self._serial + 1
        if len(self._queue) > 2 * len(self._by_address):
            self._queue = sorted(entry for entry in self._queue if self._is_pending(*entry[1:]))
        heapq.heappush(self._queue, (expiry, timer.start, timer))
        self.soonest = min(self.soonest, expiry)

    @compiled
    def may_be_due(self) -> bool:
        return self._clock.now >= self.soonest

    def due(self) -> Iterator[tuple[int, int, int, int]]:
        """The pc and arguments of each callback. A timer that one of them starts has to wait."""
        expired = []
        while self._queue and self._queue[0][0] <= self._clock.now:
            expired.append(heapq.heappop(self._queue)[1:])
        self.soonest = min(self._queue[0][0], WORD) if self._queue else WORD
        for start, timer in expired:
            value = timer.address & ~OFFSET_MASK
            key = timer.map.key_of(value)
            if self._is_pending(start, timer) and timer.callback is not None and key is not None:
                timer.start, self.running = None, timer
                key_address = timer.map.key_slab.take_with(key)
                try:
                    yield timer.callback, timer.map.handle, key_address, value
                finally:
                    timer.map.key_slab.free(key_address)
                    self.running = None

    def _is_pending(self, start: int, timer: Timer) -> bool:
        return timer.start == start and self.at(timer.address) is timer
