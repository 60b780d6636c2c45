"""What every map has, and what every map with keys has."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Container, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from emu.ebpf.maps.flags import BASIC, POSSIBLE_CPUS, RDONLY_PROG
from emu.ebpf.maps.lookup_cache import MAX_CACHED_KEY_BYTES, LookupCache
from emu.ebpf.maps.opaque import SPIN_LOCK, opaque_fields
from emu.ebpf.maps.slab import Slab, backing
from emu.ebpf.runtime.code import Code
from emu.ebpf.runtime.memory import Memory, Space
from emu.errors import Fault
from emu.loaders.bpf.specs import MapSpec

if TYPE_CHECKING:
    from emu.loaders.btf.reader import Btf


ANY, NOEXIST, EXIST, LOCK = 0, 1, 2, 4  # the flags of an update

_BYTES_TO_TRACK_AN_ENTRY = 256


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


class Map:
    """Methods answer as the helpers do: an address or 0, and 0 or a negative error number.

    A type with no model is of this class alone.
    """

    def __init__(self, memory: Memory, definition: Definition) -> None:
        self._memory = memory
        self.spec, self.kind, self.handle, self.btf, self.origin, self.template = definition
        self.name, self.max_entries = self.spec.name, self.spec.max_entries
        self.key_size, self.value_size = self.spec.key_size, self.spec.value_size

    @property
    def keyed_part(self) -> Map:
        """What the user's updates and deletes go to."""
        return self

    def check_writable(self) -> None:
        """By a program; the user may always write."""
        if self.spec.flags & RDONLY_PROG:
            raise Fault(f"map {self.name} is read-only (BPF_F_RDONLY_PROG)", kind="helper")

    def native_lookup(self) -> Space | LookupCache | None:
        """How native code may look up: by index in a space, through a cache, or not at all.

        From then on, a map that gives a cache must tell it whenever `lookup` would change.
        """
        return None


class KeyedMap(Map, ABC):
    values_are_writable = True
    transient = ("_cache",)  # compiled code points into it

    def __init__(self, memory: Memory, definition: Definition) -> None:
        super().__init__(memory, definition)
        self._writable = self.values_are_writable and not self.spec.flags & RDONLY_PROG
        self.opaque = opaque_fields(self.btf, self.spec.value_type_id)
        self._has_lock = any(field.kind == SPIN_LOCK for field in self.opaque)
        self._slab = Slab(
            self._memory,
            f"a value of map {self.name}",
            self.value_size,
            writable=self._writable,
            overhead=_BYTES_TO_TRACK_AN_ENTRY + self.key_size,
        )
        self._cache: LookupCache | None = None
        self._keys_by_address: dict[int, bytes] = {}  # kept only if there are opaque fields
        self._on_other_cpus: dict[tuple[int, int], int] = {}

    @abstractmethod
    def lookup(self, key: bytes) -> int:
        """What a program gets."""

    @abstractmethod
    def update(self, key: bytes, value: bytes, flags: int) -> int: ...

    @abstractmethod
    def delete(self, key: bytes) -> int: ...

    @abstractmethod
    def value(self, key: bytes) -> bytes | None:
        """What the user gets. It changes nothing."""

    @abstractmethod
    def keys(self) -> list[bytes]:
        """Without those of an array's all-zero values."""

    @abstractmethod
    def walk(self) -> Iterator[tuple[bytes, int]]:
        """Each key and its value's address. The map may change on the way."""

    def __len__(self) -> int:
        return len(self.keys())

    def __bool__(self) -> bool:
        return True

    def update_from(self, key: bytes, pointer: int, flags: int) -> int:
        """A program's update."""
        return self.update(key, self._memory.read(pointer, self.value_size), flags)

    def entries(self) -> Iterator[tuple[bytes, bytes]]:
        return ((key, self.value(key) or b"") for key in self.keys())

    def clear(self) -> None:
        for key in self.keys():
            self.delete(key)

    def key_of(self, address: int) -> bytes | None:
        """Of a value that has opaque fields."""
        return self._keys_by_address.get(address)

    def has_value_at(self, address: int) -> bool:
        return self._slab.has_object_at(address)

    @cached_property
    def key_slab(self) -> Slab:
        """For the keys that callbacks are given."""
        return Slab(self._memory, f"a key of map {self.name}", self.key_size, writable=False)

    def lookup_on_cpu(self, key: bytes, cpu: int) -> int:
        address = self.lookup(key) if cpu < POSSIBLE_CPUS else 0
        if not address or not cpu:
            return address
        if (address, cpu) not in self._on_other_cpus:
            self._on_other_cpus[address, cpu] = self._slab.take_with(bytes(self.value_size))
        return self._on_other_cpus[address, cpu]

    def native_lookup(self) -> Space | LookupCache | None:
        cacheable = self.key_size <= MAX_CACHED_KEY_BYTES and "lookup" in self.kind.calls
        if self._cache is None and cacheable:
            self._cache = LookupCache(self.key_size)
        return self._cache

    def forget_lookups(self) -> None:
        if self._cache:
            self._cache.forget_all()

    def _read(self, address: int) -> bytes:
        value = backing(self._memory, address, self.value_size)
        if not self.opaque:
            return value.tobytes()
        return bytes(self._blank_opaque(memoryview(bytearray(value))))

    def _write(self, address: int, key: bytes, value: bytes) -> None:
        """This also cancels the old value's timer and lets go of its kernel pointers."""
        target = backing(self._memory, address, self.value_size)
        target[:] = value
        if self.opaque:
            self._blank_opaque(target)
            self._keys_by_address[address] = key

    def _retire(self, address: int) -> None:
        """The value has left the map, though a program may still read it."""
        if self.opaque:
            self._blank_opaque(backing(self._memory, address, self.value_size))
            self._keys_by_address.pop(address, None)
        for cpu in range(1, POSSIBLE_CPUS) if self._on_other_cpus else ():
            if copy := self._on_other_cpus.pop((address, cpu), 0):
                self._slab.free(copy)

    def _blank_opaque(self, value: memoryview) -> memoryview:
        for _, start, end in self.opaque:
            value[start:end] = bytes(end - start)
        return value


class Handles(dict[int, Map]):
    """A kernel's maps, by the handles that programs hold."""


def index_of(key: bytes) -> int:
    return int.from_bytes(key, "little")


def key_at(index: int) -> bytes:
    """The key of a 32-bit index, as a register holds it."""
    return (index & 0xFFFFFFFF).to_bytes(4, "little")
