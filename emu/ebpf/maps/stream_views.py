"""The user's views of queues, bloom filters, ring buffers and perf event arrays."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from emu.ebpf.maps.base import ANY, Map
from emu.ebpf.maps.buffers import Channel, Event, PerfEventArray, UserRingBuffer
from emu.ebpf.maps.codecs import MapCodec
from emu.ebpf.maps.keyed_views import KeyedView
from emu.ebpf.maps.queues import BloomFilter, Queue
from emu.ebpf.maps.view import MapView, Missing, update_flags
from emu.errors import UsageError
from emu.loaders.btf import values as btf_values


class PushView(MapView):
    def __init__(self, map_: Map) -> None:
        super().__init__(map_)
        self.value_codec = MapCodec(map_, "value", map_.spec.value_type_id, map_.value_size)

    def push(self, value: object, flags: int | str = ANY) -> None:
        self.extend([value], flags)

    def extend(self, values: Iterable[object], flags: int | str = ANY) -> None:
        encoded = [self._encode(value) for value in values]
        if refusal := self._do("push", values=encoded, flags=update_flags(flags)):
            raise self._refused("a value", refusal[1])

    def as_data(self) -> Any:
        return None

    def _encode(self, value: object) -> bytes:
        return self.value_codec.encode(value)


class QueueView(PushView):
    """A queue or a stack. Iterating goes in the order of popping, and removes nothing."""

    def __init__(self, map_: Queue) -> None:
        super().__init__(map_)
        self._map = map_

    def pop(self) -> Any:
        return self._decode(self._do("pop"))

    def peek(self) -> Any:
        return self._decode(self._map.peek())

    def __iter__(self) -> Iterator[Any]:
        return map(self.value_codec.decode, list(self._map))

    def __len__(self) -> int:
        return self._map.size

    def as_data(self) -> Any:
        return list(self)

    def _decode(self, data: bytes | None) -> Any:
        if data is None:
            raise Missing(f"map {self.name} is empty")
        return self.value_codec.decode(data)


class BloomView(PushView):
    def __init__(self, map_: BloomFilter) -> None:
        super().__init__(map_)
        self._map = map_

    def __contains__(self, value: object) -> bool:
        return self._map.may_hold(self._encode(value))


class UserRingView(PushView):
    """Samples are bytes, or values of the type that `sample_type` names."""

    sample_type: str | None = None

    def __init__(self, map_: UserRingBuffer) -> None:
        super().__init__(map_)
        self._map = map_

    def __len__(self) -> int:
        return len(self._map.samples)

    def as_data(self) -> Any:
        return list(self._map.samples)

    def _encode(self, value: object) -> bytes:
        if isinstance(value, bytes | bytearray | memoryview):
            return bytes(value)
        if self.sample_type is None:
            raise UsageError(f"a sample of map {self.name} is bytes, unless sample_type is set")
        found = self._machine.map_table.event_log.types.named(self.sample_type)
        return btf_values.encode(found.btf, found.id, value)


class ChannelView(MapView):
    """A ring buffer or a perf event array."""

    def __init__(self, map_: Channel) -> None:
        super().__init__(map_)
        self._map, self._types = map_, self._machine.map_table.event_log.types

    def events(self, type: str | type[bytes] | None = None) -> list[Any]:
        """Take the unread events, which makes room for more.

        Each is a dict by field name, with `packet` if the program appended one. It is bytes if
        `type` is `bytes`, or if no type is named and none can be inferred.
        """
        named = self._types.named(type) if isinstance(type, str) else None

        def decode(event: Event) -> Any:
            found = None if type is bytes else named or self._types.of(self._map, event)
            value = found.decode(event.data) if found else None
            if not event.packet:
                return value if found else event.data
            if isinstance(value, dict):
                return value | {"packet": event.packet}
            return event.data + event.packet

        return [decode(event) for event in self._do("read")]

    @property
    def event_type(self) -> str | None:
        """The type of every event, here and in reports; None infers it."""
        return self._map.event_type

    @event_type.setter
    def event_type(self, name: str | None) -> None:
        self._do("type", value=name and self._types.named(name).name)

    @property
    def reader(self) -> bool:
        """Whether something takes events as they come; `events` then has the latest."""
        return self._map.has_reader

    @reader.setter
    def reader(self, present: bool) -> None:
        self._do("reader", value=bool(present))

    @property
    def lost(self) -> int:
        """How many events found no room, or were not kept."""
        return self._map.lost

    @property
    def counters(self) -> KeyedView:
        """What `bpf_perf_event_read` finds, by index."""
        if not isinstance(self._map, PerfEventArray):
            raise UsageError(f"map {self.name} is a ring buffer, which has no counters")
        return KeyedView(self._map.counters)

    def as_data(self) -> Any:
        return None


def view_of(map_: Map) -> MapView:
    if isinstance(map_, Queue):
        return QueueView(map_)
    if isinstance(map_, BloomFilter):
        return BloomView(map_)
    if isinstance(map_, UserRingBuffer):
        return UserRingView(map_)
    assert isinstance(map_, Channel)
    return ChannelView(map_)
