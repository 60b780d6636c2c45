"""The compiled part of lifetimes. Time is in instructions.

A write or a clobber starts a *value*, and the reads up to the next one belong to it. What happens
within a step is the same each time, so only the values that cross its ends are followed, and the
rest is added at the finish.
"""

from array import array

from emu.instrument.args import WORD_MASK
from emu.instrument.paths.flat import FlatEffects, lowest_slot
from emu.instrument.paths.table import Table
from emu.jit import Array, Record, compiled, grown, u8, u32, u64
from emu.jit import array as zeros
from emu.jit.language.raw import Struct, address_of

_CHUNK = 1 << 18  # bytes of steps


class _Writer(Struct):
    """Site 0 stands for every value that no instruction wrote."""

    site: u64
    register: u64
    unused: u64
    executed: u64
    total_lifetime: u64
    max_lifetime: u64


class _Use(Struct):
    writer: u64  # this and the reader are sites
    reader: u64
    register: u64
    times: u64


class _Source(Struct):
    """How often a read had one writer."""

    read: u64
    writer: _Writer
    unused: u64
    times: u64
    next: "_Source"


class _Read(Struct):
    """A step's reads of the value that a slot holds at its start."""

    slot: u32
    last_time: u32
    writer: _Writer  # the newest, which the next is likely to be
    times: u64
    earlier: _Source


class _Value(Struct):
    """What a slot holds."""

    writer: _Writer
    born: u64
    last_read: u64


class _Left(Struct):
    """The value that a step leaves in a slot."""

    writer: _Writer
    slot: u32
    born: u32
    last_read: u32


class _Step(Struct):
    """Its reads follow it, and then what it leaves."""

    times: u64
    reads_end: u64
    end: u64
    instructions: u64


class _Inner(Struct):
    """A slot, during one pass over a step's effects."""

    read: _Read
    writer: _Writer  # None until the step starts a value
    born: u64
    last_read: u64


class Follower(Record):
    flat: FlatEffects
    writers: Table
    uses: Table
    steps: Array[u64]  # the address of each
    now: u64
    _sources: Table
    _inner: Array[u8]
    _started: Array[u64]  # the slots in which the step has started a value
    _free: u64
    _room_end: u64

    def __init__(self, flat: FlatEffects) -> None:
        self.flat, self._chunks = flat, list[memoryview]()
        self.writers, self.uses, self._sources = Table(_Writer), Table(_Use), Table(_Source)
        self._nobody = self.writers.find(0, 0, 0)

    def make_room(self, steps: int) -> None:
        self.flat.update()
        if len(self.steps) < steps:
            self.steps = grown(self.steps, u64, 2 * steps)
        if len(self._started) < self.flat.width:
            self._started = zeros(u64, self.flat.width)
            self._inner = zeros(u8, _Inner.SIZE * 64 * self.flat.width)

    def fill(self, slots: "array[int]", count: int) -> None:
        """Add slots, which hold what nothing wrote, until a lane has so many."""
        slots.extend((self._nobody, 0, 0) * (count - 8 * len(slots) // _Value.SIZE))

    @compiled
    def follow(self, path: Array[u32], slots: u64, times: u64) -> None:
        now = self.now
        for number in path:
            step = _Step.at(self.steps[number] or self._learn(number))
            step.times += times
            for at in range(address_of(step) + _Step.SIZE, step.reads_end, _Read.SIZE):
                read = _Read.at(at)
                value = _Value.at(slots + _Value.SIZE * read.slot)
                if read.writer != value.writer:
                    self._put_by(read)
                    read.writer = value.writer
                read.times += times
                value.last_read = now + read.last_time
            for at in range(step.reads_end, step.end, _Left.SIZE):
                new = _Left.at(at)
                value = _Value.at(slots + _Value.SIZE * new.slot)
                _end_life(value.writer, value.last_read - value.born & WORD_MASK, times)
                value.writer, value.born = new.writer, now + new.born
                value.last_read = now + new.last_read
            now = now + step.instructions & WORD_MASK
        self.now = now

    @compiled
    def gather(self, first: u64, end: u64) -> None:
        """Move these steps' counts to `writers` and `uses`."""
        for number in range(first, end):
            step = _Step.at(self.steps[number])
            if step is None or not step.times:
                continue
            for at in range(address_of(step) + _Step.SIZE, step.reads_end, _Read.SIZE):
                self._slot(_Read.at(at).slot).read = _Read.at(at)
            self._go_through(number, step.times)
            self._clear(step)

    @compiled(inline=True)
    def _put_by(self, read: _Read) -> None:
        if read.times:
            source = _Source.at(self._sources.find(address_of(read), address_of(read.writer), 0))
            if not source.times:
                source.next, read.earlier = read.earlier, source
            source.times += read.times
            read.times = 0

    @compiled(inline=False)
    def _learn(self, number: u64) -> u64:
        most = _Step.SIZE + (_Read.SIZE + _Left.SIZE) * 64 * self.flat.width
        if self._free + most > self._room_end:
            self._add_chunk(most)
        step = _Step.at(self._free)
        self._free += _Step.SIZE
        step.instructions = self._go_through(number, 0)
        step.reads_end = self._free
        for word in range(self.flat.width):
            slots = self._started[word]
            while slots:
                slot, left = lowest_slot(word, slots), _Left.at(self._free)
                inner = self._slot(slot)
                left.writer, left.slot = inner.writer, slot
                left.born, left.last_read = inner.born, inner.last_read
                self._free += _Left.SIZE
                slots &= slots - 1
        step.end, self.steps[number] = self._free, address_of(step)
        self._clear(step)
        return address_of(step)

    @compiled(inline=False)
    def _go_through(self, number: u64, times: u64) -> u64:
        """Add up a step's effects for so many runs, and give its length."""
        flat, time = self.flat, 0
        for word in range(flat.width):
            self._started[word] = 0
        for effect in range(flat.start(number), flat.start(number + 1)):
            time += flat.masks(effect, 0).begins
            for word in range(flat.width):
                masks = flat.masks(effect, word)
                slots = masks.reads
                while slots:
                    self._read(lowest_slot(word, slots), flat.site(effect), time, times)
                    slots &= slots - 1
                slots = masks.ends
                while slots:
                    site = flat.site(effect) if masks.wanted & slots & -slots else 0
                    self._start_value(lowest_slot(word, slots), site, time, times)
                    slots &= slots - 1
                self._started[word] |= masks.ends
        return time

    @compiled(inline=True)
    def _read(self, slot: u64, site: u64, time: u64, times: u64) -> None:
        inner = self._slot(slot)
        if self._started[slot // 64] >> slot % 64 & 1:
            inner.last_read = time
            self._count_use(inner.writer, site, times)
            return
        if inner.read is None:
            inner.read = _Read.at(self._free)
            self._free += _Read.SIZE
        read, source = inner.read, inner.read.earlier
        read.slot, read.last_time = slot, time
        self._count_use(read.writer, site, read.times)
        while source is not None:
            self._count_use(source.writer, site, source.times)
            source = source.next

    @compiled(inline=True)
    def _start_value(self, slot: u64, site: u64, time: u64, times: u64) -> None:
        inner = self._slot(slot)
        if times and self._started[slot // 64] >> slot % 64 & 1:
            _end_life(inner.writer, inner.last_read - inner.born, times)
        register = self.flat.register(slot) if site else 0
        inner.writer = _Writer.at(self.writers.find(site, register, 0))
        inner.writer.executed += times
        inner.born = inner.last_read = time

    @compiled(inline=False)
    def _count_use(self, writer: _Writer, site: u64, times: u64) -> None:
        if times and writer.site:
            _Use.at(self.uses.find(writer.site, site, writer.register)).times += times

    @compiled(inline=False)
    def _clear(self, step: _Step) -> None:
        step.times = 0
        for at in range(address_of(step) + _Step.SIZE, step.reads_end, _Read.SIZE):
            read = _Read.at(at)
            self._slot(read.slot).read, read.times = _Read.at(0), 0
            while read.earlier is not None:
                read.earlier.times, read.earlier = 0, read.earlier.next

    @compiled(inline=True)
    def _slot(self, slot: u64) -> _Inner:
        return _Inner.at(address_of(self._inner) + _Inner.SIZE * slot)

    def _add_chunk(self, least: int) -> None:
        self._chunks.append(chunk := zeros(u8, least + _CHUNK))
        self._free, self._room_end = address_of(chunk), address_of(chunk) + len(chunk)


@compiled(inline=True)
def _end_life(writer: _Writer, lifetime: u64, times: u64) -> None:
    writer.total_lifetime += lifetime * times
    writer.max_lifetime = max(writer.max_lifetime, lifetime)
