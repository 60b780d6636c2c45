"""Ring buffers and perf event arrays."""

from __future__ import annotations

from collections import deque
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from emu.ebpf.maps.base import Definition, Handles, Map
from emu.ebpf.maps.slab import Slab
from emu.ebpf.maps.slots import Slots
from emu.ebpf.runtime.errno import E2BIG, ENOENT, ENOSPC
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import MAX_OBJECT_BYTES, Memory
from emu.ebpf.runtime.output import Output
from emu.errors import Fault

if TYPE_CHECKING:
    from emu.ebpf.maps.event_types import EventType, EventTypes

MAX_UNREAD_BYTES = 8 << 20  # of events that no ring holds back; then the oldest go

_HEADER_BYTES = 8
_BYTES_TO_TRACK_AN_EVENT = 160


class Event(NamedTuple):
    position: int  # events are read in this order
    data: bytes
    source: int = 0  # the address that it was copied from, which may tell its type
    packet: bytes = b""


class Channel(Map):
    """A map through which programs send events to the user."""

    event_kind: str
    transient = ("types",)

    def __init__(
        self, memory: Memory, output: Output, handles: Handles, definition: Definition
    ) -> None:
        super().__init__(memory, definition)
        self._output, self._handles = output, handles
        self.event_type: str | None = None  # a name that the user gave
        self.has_reader = False  # one that keeps up, so that there is always room
        self.lost = 0
        self._unread: deque[Event] = deque()
        self._unread_bytes = self._charged = 0

    def read(self) -> list[Event]:
        events = sorted(self._unread)
        self._unread.clear()
        self._unread_bytes = 0
        return events

    def send(self, event: Event) -> None:
        self._unread.append(event)
        self._unread_bytes += _footprint(event)
        while self.has_reader and self._unread_bytes > MAX_UNREAD_BYTES and len(self._unread) > 1:
            self._unread_bytes -= _footprint(self._unread.popleft())
            self.lost += 1
        if self._unread_bytes > self._charged:
            self._memory.charge(self._unread_bytes - self._charged, f"map {self.name}")
            self._charged = self._unread_bytes
        self._output.sample(self.event_kind, partial(self._fields, event))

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


class _Reservation(NamedTuple):
    buffer: RingBuffer
    slab: Slab
    position: int
    size: int


class Reservations:
    """Of all of a kernel's ring buffers: a program submits without naming the map."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self.by_address: dict[int, _Reservation] = {}

    def commit(self, record: int, *, discard: bool) -> None:
        if (reserved := self.by_address.pop(record, None)) is None:
            raise Fault(f"{record:#x} is not a reserved record of a ring buffer", kind="helper")
        if not discard:
            data = self._memory.backing(record)[: reserved.size].tobytes()
            reserved.buffer.send(Event(reserved.position, data))
        reserved.slab.free(record)


class RingBuffer(Channel):
    event_kind = "ringbuf"

    def __init__(
        self,
        memory: Memory,
        output: Output,
        handles: Handles,
        run: Invocation,
        reservations: Reservations,
        definition: Definition,
    ) -> None:
        super().__init__(memory, output, handles, definition)
        self._run, self._reserved = run, reservations.by_address
        self.produced = self._consumed = 0
        self._read_before = -1  # the invocation
        self._slabs: dict[int, Slab] = {}

    @property
    def consumed(self) -> int:
        if self.has_reader and self._read_before != self._run.index:
            self._consumed, self._read_before = self.produced, self._run.index
        return self._consumed

    def output(self, data: bytes, source: int) -> bool:
        if (position := self._make_room(len(data))) is not None:
            self.send(Event(position, data, source))
        return position is not None

    def reserve(self, size: int, room: int) -> int:
        """An object of `room` bytes, of which the first `size` make the event; or 0."""
        if (position := self._make_room(size)) is None:
            return 0
        if room not in self._slabs:
            name = f"a record of ring buffer {self.name}"
            self._slabs[room] = Slab(self._memory, name, room, overhead=256)
        address = self._slabs[room].take_with(bytes(size))
        self._reserved[address] = _Reservation(self, self._slabs[room], position, size)
        return address

    def read(self) -> list[Event]:
        self._consumed = self.produced
        return super().read()

    def _make_room(self, size: int) -> int | None:
        position, end = self.produced, self.produced + record_bytes(size)
        if end - self.consumed < self.max_entries and size <= MAX_OBJECT_BYTES // 2:
            self.produced = end
            return position
        if not self.lost and not self.has_reader and record_bytes(size) < self.max_entries:
            self._output.note(
                f"ring buffer {self.name} filled up, as nothing reads it; to keep it empty, "
                f'give --maps a file with {{"{self.name}": {{"reader": true}}}}'
            )
        self.lost += 1
        return None


class PerfEventArray(Channel):
    """Slot 0, which is CPU 0's, has a reader. The user can put counters in any slot."""

    event_kind = "perf"

    def __init__(
        self, memory: Memory, output: Output, handles: Handles, definition: Definition
    ) -> None:
        super().__init__(memory, output, handles, definition)
        self.has_reader, self._sent = True, 0
        spec = self.spec._replace(value_size=8, value_type_id=0)
        self.counters = Slots(memory, definition._replace(spec=spec))

    @property
    def keyed_part(self) -> Map:
        return self.counters

    def output(self, index: int, data: bytes, source: int, packet: bytes) -> int:
        if index >= self.max_entries:
            return -E2BIG
        if index or not self.has_reader:
            return -ENOENT
        self._sent += 1
        self.send(Event(self._sent, data, source, packet))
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


def record_bytes(size: int) -> int:
    return _HEADER_BYTES + size + -size % 8


def _footprint(event: Event) -> int:
    return _BYTES_TO_TRACK_AN_EVENT + len(event.data) + len(event.packet)
