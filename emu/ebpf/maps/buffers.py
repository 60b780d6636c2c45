"""Ring buffers and perf event arrays."""

from __future__ import annotations

from collections import deque
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from emu.ebpf.maps.backlog import Backlog, Event
from emu.ebpf.maps.base import Definition, Handles, Map
from emu.ebpf.maps.slab import Slabs
from emu.ebpf.maps.slots import Slots
from emu.ebpf.runtime.errno import E2BIG, ENOENT, ENOSPC
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import MAX_OBJECT_BYTES, Bytes, Memory
from emu.ebpf.runtime.output import Output
from emu.errors import Fault
from emu.jit import Array, Record, compiled, grown, u64
from emu.jit.language.raw import address_of, record_at

if TYPE_CHECKING:
    from emu.ebpf.maps.event_types import EventType, EventTypes

MAX_UNREAD_BYTES = 8 << 20  # of events that no ring holds back; then the oldest go

_HEADER_BYTES = 8
_RESERVATION_WORDS = 4


class Channel(Map):
    """A map through which programs send events to the user."""

    event_kind: str
    transient = ("types",)
    has_reader: bool  # one that keeps up, so that there is always room
    is_reader_chosen = False  # by the user
    lost: u64
    _unread: Backlog
    _most_unread: u64
    _output: Output

    def __init__(
        self, memory: Memory, output: Output, handles: Handles, definition: Definition
    ) -> None:
        super().__init__(memory, definition)
        self._output, self._handles = output, handles
        self.event_type: str | None = None  # a name that the user gave
        self._unread, self._most_unread = Backlog(memory, f"map {self.name}"), MAX_UNREAD_BYTES

    def read(self) -> list[Event]:
        return self._unread.take_all()

    @compiled(inline=True)
    def send(self, position: int, data: Bytes, source: int = 0, packet: Bytes = b"") -> None:
        unread = self._unread
        unread.add(position, data, source, packet)
        while self.has_reader and unread.footprint > self._most_unread and unread.count > 1:
            unread.drop_oldest()
            self.lost += 1
        if self._output.count_sample():
            self._show(data, source, packet)

    def _show(self, data: Bytes, source: int, packet: Bytes) -> None:
        event = Event(0, bytes(data), source, bytes(packet))
        self._output.show_sample(self.event_kind, partial(self._fields, event))

    @cached_property
    def types(self) -> EventTypes:
        from emu.ebpf.maps.event_types import EventTypes

        return EventTypes(self, self._handles.values())

    def type_of(self, event: Event) -> EventType | None:
        if self.event_type:
            return self.types.named(self.event_type)
        return self.types.of(len(event.data), event.source)

    def _fields(self, event: Event) -> dict[str, Any]:
        fields: dict[str, Any] = {"map": self.name}
        if found := self.type_of(event):
            fields["type"] = found.name
        fields["data"] = found.decode(event.data) if found else event.data
        return fields | {"packet": event.packet} if event.packet else fields


class RingBuffer(Channel):
    event_kind = "ringbuf"
    has_own_reader = False  # a process that has mapped it
    produced: u64
    slabs: Slabs
    _consumed: u64
    _read_before: int = -1  # the invocation
    _run: Invocation

    def __init__(
        self,
        memory: Memory,
        output: Output,
        handles: Handles,
        run: Invocation,
        definition: Definition,
    ) -> None:
        super().__init__(memory, output, handles, definition)
        self._run, self.slabs = run, Slabs(memory, f"a record of ring buffer {self.name}", 256)

    @property
    @compiled
    def consumed(self) -> int:
        if self.has_reader and self._read_before != self._run.index:
            self._consumed, self._read_before = self.produced, self._run.index
        return self._consumed

    def read(self) -> list[Event]:
        self._consumed = self.produced
        return super().read()

    def take_sent(self) -> list[Event]:
        """For a reader that says later how far it has come."""
        return super().read()

    def consume_to(self, position: int) -> None:
        """That reader has all the events that were sent."""
        self.take_sent()
        self._consumed = min(max(position, self._consumed), self.produced)

    @compiled(inline=True)
    def make_room(self, size: int) -> int:
        """The position of a new record, or -1."""
        position, end = self.produced, self.produced + record_bytes(size)
        if end - self.consumed < self.max_entries and size <= MAX_OBJECT_BYTES // 2:
            self.produced = end
            return position
        if not self.lost and not self.has_reader and record_bytes(size) < self.max_entries:
            self._note_full()
        self.lost += 1
        return -1

    def _note_full(self) -> None:
        if self.has_own_reader:
            return
        self._output.note(
            f"ring buffer {self.name} filled up, as nothing reads it; "
            "to keep it empty, set its reader to true"
        )


class Reservations(Record):
    """Of all of a kernel's ring buffers: a program submits without naming the map."""

    _memory: Memory
    _rows: Array[u64]  # the record, its ring, its position and its size
    _used: u64  # words

    def __init__(self, memory: Memory) -> None:
        self._memory = memory

    @compiled(inline=True)
    def reserve(self, ring: RingBuffer, size: int, room: int) -> int:
        """An object of `room` bytes, of which the first `size` make the event; or 0."""
        if (position := ring.make_room(size)) < 0:
            return 0
        record = ring.slabs.of(room).take()
        self._memory.backing(record)[:size] = bytes(size)
        if self._used == len(self._rows):
            self._enlarge()
        row = self._rows[self._used : self._used + _RESERVATION_WORDS]
        row[0], row[1], row[2], row[3] = record, address_of(ring), position, size
        self._used += _RESERVATION_WORDS
        return record

    @compiled
    def commit(self, record: int, *, discard: bool) -> None:
        rows, at = self._rows, self._used - _RESERVATION_WORDS
        while at >= 0 and rows[at] != record:
            at -= _RESERVATION_WORDS
        if at < 0:
            raise Fault(f"{record:#x} is not a reserved record of a ring buffer", kind="helper")
        ring, position, size = record_at(RingBuffer, rows[at + 1]), rows[at + 2], rows[at + 3]
        assert ring is not None
        self._used = last = self._used - _RESERVATION_WORDS
        if at < last:
            rows[at : at + _RESERVATION_WORDS] = rows[last : last + _RESERVATION_WORDS]
        whole = self._memory.backing(record)
        if not discard:
            ring.send(position, whole[:size])
        ring.slabs.of(len(whole)).free(record)

    def _enlarge(self) -> None:
        self._rows = grown(self._rows, u64, 2 * len(self._rows) + _RESERVATION_WORDS)


class PerfEventArray(Channel):
    """Slot 0, which is CPU 0's, has a reader. The user can put counters in any slot."""

    event_kind = "perf"
    has_reader = True
    counters: Slots
    _sent: u64

    def __init__(
        self, memory: Memory, output: Output, handles: Handles, definition: Definition
    ) -> None:
        super().__init__(memory, output, handles, definition)
        spec = self.spec._replace(value_size=8, value_type_id=0)
        self.counters = Slots(memory, definition._replace(spec=spec))

    @property
    def keyed_part(self) -> Map:
        return self.counters

    @compiled
    def output(self, index: int, data: Bytes, source: int, packet: Bytes) -> int:
        if index >= self.max_entries:
            return -E2BIG
        if index or not self.has_reader:
            return -ENOENT
        self._sent += 1
        self.send(self._sent, data, source, packet)
        return 0


class UserRingBuffer(Map):
    """The user writes, and programs read."""

    def __init__(self, memory: Memory, definition: Definition) -> None:
        super().__init__(memory, definition)
        self.samples: deque[bytes] = deque()
        self.is_draining = False
        self._used = 0

    def push(self, value: bytes, flags: int) -> int:
        if record_bytes(len(value)) > self.max_entries:
            return -E2BIG
        if self._used + record_bytes(len(value)) > self.max_entries:
            return -ENOSPC
        self._used += record_bytes(len(value))
        self.samples.append(value)
        return 0

    def pop(self) -> bytes:
        self._used -= record_bytes(len(self.samples[0]))
        return self.samples.popleft()


@compiled
def record_bytes(size: int) -> int:
    return _HEADER_BYTES + size + -size % 8
