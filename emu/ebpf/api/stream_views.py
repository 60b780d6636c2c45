"""The user's views of queues, bloom filters, ring buffers and perf event arrays."""

from collections.abc import Iterable, Iterator
from typing import Any

from emu.ebpf.api import steps
from emu.ebpf.api.codecs import MapCodec
from emu.ebpf.api.keyed_views import KeyedView
from emu.ebpf.api.steps import Do
from emu.ebpf.api.view import MapView, SomeMap, update_flags
from emu.ebpf.maps.backlog import Event
from emu.ebpf.maps.base import ANY, Map
from emu.ebpf.maps.buffers import Channel, PerfEventArray, RingBuffer, UserRingBuffer
from emu.ebpf.maps.event_types import EventTypes
from emu.ebpf.maps.queues import BloomFilter, Queue, Stack
from emu.ebpf.runtime.values import Missing
from emu.errors import UsageError
from emu.loaders.btf import values as btf_values


class PushView(MapView[SomeMap]):
    def __init__(self, map_: SomeMap, do: Do) -> None:
        super().__init__(map_, do)
        self.value_codec = MapCodec(map_, "value", map_.spec.value_type_id, map_.value_size)

    def push(self, value: object, flags: int | str = ANY) -> None:
        self.extend([value], flags)

    def extend(self, values: Iterable[object], flags: int | str = ANY) -> None:
        encoded = [self._encode(value) for value in values]
        if refusal := self._do(
            steps.Push(name=self.name, values=encoded, flags=update_flags(flags))
        ):
            raise self._refused("a value", refusal[1])

    def as_data(self) -> Any:
        return None

    def _encode(self, value: object) -> bytes:
        return self.value_codec.encode(value)


class QueueView(PushView[Queue]):
    """A queue or a stack. Iterating goes in the order of popping, and removes nothing."""

    def pop(self) -> Any:
        return self._decode(self._do(steps.Pop(name=self.name)))

    def peek(self) -> Any:
        return self._decode(self._map.peek())

    def __iter__(self) -> Iterator[Any]:
        return map(self.value_codec.decode, list(self._map))

    def __len__(self) -> int:
        return self._map.size

    def as_data(self) -> Any:
        return list(map(self.value_codec.shown, list(self._map)))

    def _decode(self, data: bytes | None) -> Any:
        if data is None:
            raise Missing(f"map {self.name} is empty")
        return self.value_codec.decode(data)


class BloomView(PushView[BloomFilter]):
    def __contains__(self, value: object) -> bool:
        return self._map.may_hold(self._encode(value))


class UserRingView(PushView[UserRingBuffer]):
    """Samples are bytes, or values of the type that `sample_type` names."""

    sample_type: str | None = None

    def __len__(self) -> int:
        return len(self._map.samples)

    def as_data(self) -> Any:
        return list(self._map.samples)

    def _encode(self, value: object) -> bytes:
        if isinstance(value, bytes | bytearray | memoryview):
            return bytes(value)
        if self.sample_type is None:
            raise UsageError(f"a sample of map {self.name} is bytes, unless sample_type is set")
        found = EventTypes(self._map).named(self.sample_type)
        return btf_values.encode(found.btf, found.id, value)


class ChannelView(MapView[Channel]):
    """A ring buffer or a perf event array."""

    def events(self, type: str | type[bytes] | None = None) -> list[Any]:
        """Take the unread events, which makes room for more.

        Each is a dict by field name, with `packet` if the program appended one. It is bytes if
        `type` is `bytes`, or if no type is named and none can be inferred.
        """
        named = self._map.types.named(type) if isinstance(type, str) else None

        def decode(event: Event) -> Any:
            found = None if type is bytes else named or self._map.type_of(event)
            value = found.decode(event.data) if found else None
            if not event.packet:
                return value if found else event.data
            if isinstance(value, dict):
                return value | {"packet": event.packet}
            return event.data + event.packet

        return [decode(event) for event in self._do(steps.Read(name=self.name))]

    @property
    def event_type(self) -> str | None:
        """The type of every event, here and in reports; None infers it."""
        return self._map.event_type

    @event_type.setter
    def event_type(self, name: str | None) -> None:
        self._do(
            steps.SetEventType(name=self.name, value=name and self._map.types.named(name).name)
        )

    @property
    def reader(self) -> bool:
        """Whether something takes events as they come; `events` then has the latest."""
        return self._map.has_reader

    @reader.setter
    def reader(self, present: bool) -> None:
        self._do(steps.SetReader(name=self.name, value=bool(present)))

    @property
    def lost(self) -> int:
        """How many events found no room, or were not kept."""
        return self._map.lost

    @property
    def counters(self) -> KeyedView:
        """What `bpf_perf_event_read` finds, by index."""
        if not isinstance(self._map, PerfEventArray):
            raise UsageError(f"map {self.name} is a ring buffer, which has no counters")
        return KeyedView(self._map.counters, self._do)

    def as_data(self) -> Any:
        return None


VIEWS: dict[type[Map], type[MapView[Any]]] = {
    Queue: QueueView,
    Stack: QueueView,
    BloomFilter: BloomView,
    UserRingBuffer: UserRingView,
    RingBuffer: ChannelView,
    PerfEventArray: ChannelView,
}
