"""What every map has, and what every map with keys has."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from functools import cached_property
from itertools import islice
from operator import itemgetter
from struct import iter_unpack
from typing import TYPE_CHECKING, NamedTuple

from emu.ebpf.maps.entries import Entries
from emu.ebpf.maps.flags import BASIC, POSSIBLE_CPUS, RDONLY_PROG
from emu.ebpf.maps.opaque import DEFERRED, OWNERS, SPIN_LOCK, opaque_fields
from emu.ebpf.maps.slab import Slab
from emu.ebpf.runtime.code import Code
from emu.ebpf.runtime.memory import OFFSET_MASK, Bytes, Memory
from emu.errors import Fault
from emu.jit import Array, Record, array, compiled, native, store, u8, u32, u64, virtual, when_hot
from emu.loaders.bpf.specs import MapSpec

if TYPE_CHECKING:
    from emu.ebpf.maps.heap import Heap
    from emu.loaders.btf.reader import Btf


ANY, NOEXIST, EXIST, LOCK = 0, 1, 2, 4  # the flags of an update
LOOKUP, UPDATE, DELETE = 1, 2, 4  # the three general helpers

ABSENT = -1  # from `find`

_BYTES_TO_TRACK_AN_ENTRY = 256
_RUN = 256  # entries at a time, so that long work soon turns to native code
_MANY = 1 << 17  # entries, which Python would take longer over than the compiler does


class MapKind(NamedTuple):
    name: str
    model: type[Map] | None = None
    key_sizes: Container[int] = (4,)
    value_sizes: Container[int] = (4,)
    flags: int = BASIC
    calls: str = ""  # which of the three general helpers a program may use on it

    @property
    def per_cpu(self) -> bool:
        return "percpu" in self.name


class Definition(NamedTuple):
    """What a map is made from. A map's constructor takes the parts that it uses, and then this."""

    spec: MapSpec
    kind: MapKind
    handle: int = 0
    btf: Btf | None = None  # has the types that `spec` names
    origin: Code | None = None  # what declared it, from which the types of events are guessed
    template: Definition | None = None  # of its inner maps


class Map(Record):
    """Methods answer as the helpers do: an address or 0, and 0 or a negative error number.

    A type with no model is of this class alone.
    """

    handle: u64
    key_size: u64
    value_size: u64
    max_entries: u64
    flags: u32
    is_per_cpu: bool
    calls: u8  # the general helpers that a program may use on it
    _memory: Memory

    def __init__(self, memory: Memory, definition: Definition) -> None:
        self._memory = memory
        self.spec, self.kind, self.handle, self.btf, self.origin, self.template = definition
        self.name, self.max_entries = self.spec.name, self.spec.max_entries
        self.key_size, self.value_size = self.spec.key_size, self.spec.value_size
        self.is_per_cpu = self.kind.per_cpu
        self.flags, names = self.spec.flags, ("lookup", "update", "delete")
        self.calls = sum(1 << bit for bit, name in enumerate(names) if name in self.kind.calls)

    @property
    def keyed_part(self) -> Map:
        """What the user's updates and deletes go to."""
        return self

    def release(self) -> None:
        """Give back its guest memory, once nothing can reach it."""

    @compiled
    def check_writable(self) -> None:
        """By a program; the user may always write."""
        if self.flags & RDONLY_PROG:
            raise Fault(f"map {self.name} is read-only (BPF_F_RDONLY_PROG)", kind="helper")


class KeyedMap(Map):
    values_are_writable = True
    cpus: u64 = POSSIBLE_CPUS  # on which a per-CPU map has values
    key_slab: Slab  # for the keys that callbacks are given
    _slab: Slab
    _on_other_cpus: Entries  # by the value's address plus the CPU
    _opaque_spans: Array[u32]  # the start and the end of each
    _deferred: Array[u64]  # an offset and a kind in each
    has_lock: bool
    _keeps_keys: bool
    _holds_objects: bool
    _keys_by_address: Entries  # in each row's spare bytes

    def __init__(self, memory: Memory, definition: Definition) -> None:
        super().__init__(memory, definition)
        self._writable = self.values_are_writable and not self.spec.flags & RDONLY_PROG
        self.opaque = opaque_fields(self.btf, self.spec.value_type_id)
        self.has_lock = any(field.kind == SPIN_LOCK for field in self.opaque)
        self._slab = Slab(
            self._memory,
            f"a value of map {self.name}",
            self.value_size,
            writable=self._writable,
            overhead=_BYTES_TO_TRACK_AN_ENTRY + self.key_size,
        )
        self._opaque_spans = array(u32, 2 * len(self.opaque))
        for n, (_, start, end) in enumerate(self.opaque):
            self._opaque_spans[2 * n], self._opaque_spans[2 * n + 1] = start, end
        places = [(at, DEFERRED.index(kind)) for kind, at, _ in self.opaque if kind in DEFERRED]
        self._deferred = array(u64, len(places))
        for n, (offset, kind) in enumerate(places):
            self._deferred[n] = offset << 2 | kind
        self._keeps_keys = any(field.kind != SPIN_LOCK for field in self.opaque)
        self._keys_by_address = Entries(8, self.key_size * self._keeps_keys)
        self._on_other_cpus = Entries(8)
        self.key_slab = Slab(memory, f"a key of map {self.name}", self.key_size, writable=False)

    @virtual
    def lookup(self, key: Bytes) -> int:
        """What a program gets."""
        raise NotImplementedError

    @virtual
    def update(self, key: Bytes, value: Bytes, flags: int) -> int:
        raise NotImplementedError

    @virtual
    def delete(self, key: Bytes) -> int:
        raise NotImplementedError

    @virtual
    def find(self, key: Bytes) -> int:
        """A value's address, 0 for zeros that lie nowhere, or ABSENT. It changes nothing."""
        raise NotImplementedError

    def value(self, key: Bytes) -> bytes | None:
        into = memoryview(bytearray(self.value_size))
        return into.tobytes() if self.copy_values(key, into) else None

    def keys(self) -> list[bytes]:
        """Without those of an array's all-zero values."""
        raise NotImplementedError

    def packed_keys(self) -> bytes:
        """End to end. An array's may include those of zeros."""
        packed, keys = bytearray(), iter(self.keys())
        while some := b"".join(islice(keys, 1 << 14)):  # joining takes 80 bytes for each
            packed += some
        return bytes(packed)

    def dump(self) -> tuple[bytes, bytes]:
        """The keys end to end, and their values."""
        keys = self.packed_keys()
        return keys, self.read_all(keys)

    def read_all(self, keys: bytes) -> bytes:
        """The values of keys that are laid end to end, up to the first that has none."""
        k, v = self.key_size, self.value_size
        values = memoryview(bytearray((count := len(keys) // k) * v))
        read = native(self.copy_values) if count > _MANY else self.read_some
        for n in range(0, count, _RUN):
            into = values[n * v : (n + _RUN) * v]
            if (found := read(keys[n * k : (n + _RUN) * k], into)) * v < len(into):
                return values[: (n + found) * v].tobytes()
        return values.tobytes()

    def update_all(self, keys: bytes, values: bytes, flags: int) -> tuple[int, int] | None:
        """The index and the error of the first refusal. Nothing after it is tried."""
        k, v = self.key_size, self.value_size
        update = native(self._update_some) if len(keys) // k > _MANY else self.update_some
        for n in range(0, len(keys) // k, _RUN):
            some = keys[n * k : (n + _RUN) * k], values[n * v : (n + _RUN) * v]
            index, error = update(*some, flags)
            if error:
                return n + index, error
        return None

    @cached_property
    def read_some(self) -> Callable[[Bytes, memoryview], int]:
        return when_hot(self.copy_values)

    @cached_property
    def update_some(self) -> Callable[[Bytes, Bytes, int], tuple[int, int]]:
        return when_hot(self._update_some)

    @cached_property
    def delete_some(self) -> Callable[[Bytes], tuple[int, int]]:
        return when_hot(self._delete_some)

    def release(self) -> None:
        # Timers and allocated objects may still point into a value.
        if not self._keeps_keys:
            self._slab.release()
            self.key_slab.release()

    def __len__(self) -> int:
        return len(self.keys())

    def __bool__(self) -> bool:
        return True

    @virtual
    @compiled
    def update_from(self, key: Bytes, pointer: int, flags: int) -> int:
        """A program's update."""
        return self.update(key, self._memory.view(pointer, self.value_size), flags)

    def entries(self) -> Iterator[tuple[bytes, bytes]]:
        keys, values = self.dump()
        return zip(split(keys, self.key_size), split(values, self.value_size), strict=True)

    def clear(self) -> None:
        for key in self.keys():
            self.delete(key)

    def key_of(self, address: int) -> bytes | None:
        """Of the value that is there. Those with a timer or kernel pointers are kept at hand."""
        return bytes(self._keys_by_address.find(address.to_bytes(8, "little"))[16:]) or None

    @virtual
    @compiled
    def lend_key_of(self, address: int) -> int:
        """For the callback of a value that has a timer: a key in `key_slab`, or 0."""
        store(place := memoryview(bytearray(8)), 0, 8, address)
        row = self._keys_by_address.find(place)
        return self.key_slab.take_with(row[16:]) if row else 0

    @compiled
    def has_field(self, kind: int, offset: int) -> bool:
        """`kind` is a place in `opaque.DEFERRED`."""
        for field in self._deferred:  # noqa: SIM110
            if field == offset << 2 | kind:
                return True
        return False

    def has_value_at(self, address: int) -> bool:
        return self._slab.has_object_at(address)

    @compiled
    def lookup_on_cpu(self, key: Bytes, cpu: int) -> int:
        address = self.lookup(key) if cpu < self.cpus else 0
        if not address or not cpu:
            return address
        store(place := memoryview(bytearray(8)), 0, 8, address + cpu)
        if not (copy := self._on_other_cpus.address(place)):
            self._on_other_cpus.add(place, copy := self._slab.take())
            self._memory.backing(copy)[:] = bytes(self.value_size)
        return copy

    def on_other_cpus(self) -> Iterator[tuple[bytes, int, bytes]]:
        """The key, CPU and value of each that is not all zeros."""
        copies = [(index_of(place), copy) for copy, place, _ in self._on_other_cpus]
        listed = split(self.packed_keys(), self.key_size) if copies else ()
        keys = {self.find(key): key for key in listed}
        for place, copy in copies:
            cpu = place & OFFSET_MASK
            key = keys.get(place - cpu) or self.key_of(place - cpu)
            if key and any(value := self._memory.backing(copy)):
                yield key, cpu, value.tobytes()

    def value_on_cpu(self, key: bytes, cpu: int) -> bytes:
        """Of a key that is there, on a CPU other than 0. It changes nothing."""
        copy = self._on_other_cpus.address((self.find(key) + cpu).to_bytes(8, "little"))
        return self._memory.backing(copy).tobytes() if copy else bytes(self.value_size)

    def set_on_cpu(self, key: bytes, cpu: int, value: bytes) -> bool:
        if address := self.lookup_on_cpu(key, cpu):
            self._memory.backing(address)[:] = value
        return address != 0

    @compiled
    def copy_values(self, keys: Bytes, values: memoryview) -> int:
        """How many of the keys, from the first, have one."""
        k, v = self.key_size, self.value_size
        for n in range(len(keys) // k):
            address, into = self.find(keys[n * k : n * k + k]), values[n * v : n * v + v]
            if address == ABSENT:
                return n
            if address:
                into[:] = self._memory.backing(address)
            else:
                into[:] = bytes(v)
            if self._opaque_spans:
                self._blank_opaque(into)
        return len(keys) // k

    @compiled
    def _update_some(self, keys: Bytes, values: Bytes, flags: int) -> tuple[int, int]:
        k, v = self.key_size, self.value_size
        for n in range(len(keys) // k):
            if error := self.update(keys[n * k : n * k + k], values[n * v : n * v + v], flags):
                return n, error
        return 0, 0

    @compiled
    def _delete_some(self, keys: Bytes) -> tuple[int, int]:
        for n in range(len(keys) // self.key_size):
            if error := self.delete(keys[n * self.key_size : (n + 1) * self.key_size]):
                return n, error
        return 0, 0

    @compiled
    def _write(self, address: int, key: Bytes, value: Bytes) -> None:
        """This also cancels the old value's timer. Its lists, trees and kernel pointers stay."""
        if self._keeps_keys:
            self._keep_key(address, key)
        if self._holds_objects:
            self._write_around_objects(address, value)
            return
        target = self._memory.backing(address)
        target[:] = value
        self._memory.note(target, True)
        if self._opaque_spans:
            self._blank_opaque(target)

    @compiled
    def _retire(self, address: int) -> None:
        """The value has left the map, though a program may still read it."""
        if self._holds_objects:
            self._let_go(address)
        if self._opaque_spans:
            self._blank_opaque(self._memory.backing(address))
        if self._keeps_keys:
            self._forget_key(address)
        if self._on_other_cpus.size:
            self._free_copies(address)

    def hold_objects_of(self, heap: Heap) -> None:
        self._heap, self._holds_objects = heap, True

    def _write_around_objects(self, address: int, value: Bytes) -> None:
        target, new = self._memory.backing(address), bytearray(value)
        for kind, start, end in self.opaque:
            new[start:end] = target[start:end] if kind in OWNERS else bytes(end - start)
        target[:] = new

    def _let_go(self, address: int) -> None:
        self._heap.let_go(address, self.opaque)

    @compiled(inline=False)
    def _blank_opaque(self, value: memoryview) -> None:
        spans = self._opaque_spans
        for n in range(0, len(spans), 2):
            value[spans[n] : spans[n + 1]] = bytes(spans[n + 1] - spans[n])

    @compiled(inline=False)
    def _keep_key(self, address: int, key: Bytes) -> None:
        store(place := memoryview(bytearray(8)), 0, 8, address)
        row = self._keys_by_address.find(place) or self._keys_by_address.add(place, address)
        row[16:] = key

    @compiled(inline=False)
    def _forget_key(self, address: int) -> None:
        store(place := memoryview(bytearray(8)), 0, 8, address)
        self._keys_by_address.remove(place)

    @compiled(inline=False)
    def _free_copies(self, address: int) -> None:
        for cpu in range(1, self.cpus):
            store(place := memoryview(bytearray(8)), 0, 8, address + cpu)
            if copy := self._on_other_cpus.remove(place):
                self._slab.free(copy)


class Handles(dict[int, Map]):
    """A kernel's maps, by the handles that programs hold."""


@compiled
def index_of(key: Bytes) -> int:
    return int.from_bytes(key, "little")


def split(packed: bytes, size: int) -> Iterator[bytes]:
    return map(itemgetter(0), iter_unpack(f"{size}s", packed))


def key_at(index: int) -> bytes:
    """The key of a 32-bit index, as a register holds it."""
    return (index & 0xFFFFFFFF).to_bytes(4, "little")
