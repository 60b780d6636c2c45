"""The commands that read and change a map's entries."""

import os
import stat
from collections.abc import Callable
from typing import Any

from emu.ebpf.api import steps
from emu.ebpf.api.steps import Do
from emu.ebpf.maps.array import Array
from emu.ebpf.maps.base import ANY, LOCK, KeyedMap, index_of, key_at, split
from emu.ebpf.maps.hash import Hash
from emu.ebpf.maps.lpm import LpmTrie
from emu.ebpf.maps.lru import LruHash
from emu.ebpf.maps.queues import BloomFilter, Queue
from emu.ebpf.maps.references import MapOfMaps, ProgramArray, id_of
from emu.ebpf.maps.targets import CpuMap, DeviceMap
from emu.ebpf.runtime.errno import E2BIG, ENOENT, ENOTSUPP, EPERM
from emu.ebpf.syscall.client import Client, Refusal, Struct, no_model, require
from emu.ebpf.syscall.express import Express
from emu.ebpf.syscall.maps import HeldMap, possible_cpus
from emu.ebpf.syscall.objects import Objects
from emu.ebpf.syscall.programs import HeldProgram
from emu.ebpf.syscall.steps import DeleteAll
from emu.ebpf.syscall.walking import Walks

_ENTRY, _FREEZE = Struct("I:fd Q:key,value,flags"), Struct("I:fd")
_BATCH = Struct("Q:start,end,keys,values I:number,fd Q:entry_flags,flags")
_READ, _WRITE = stat.S_IRUSR, stat.S_IWUSR
_PLAIN = (Hash, Array, LruHash, LpmTrie, DeviceMap, CpuMap)  # others' values are descriptors
_BATCHED = (Hash, Array, LruHash, LpmTrie, MapOfMaps)
_AT_ONCE = 1 << 20  # bytes of a batch


class Entries:
    def __init__(
        self,
        client: Client,
        objects: Objects,
        do: Do,
        pc_of: Callable[[HeldProgram], int],
        express: Express,
        is_recorded: bool,
    ) -> None:
        self._client, self._objects, self._do, self._pc_of = client, objects, do, pc_of
        self._walks, self._express, self._is_recorded = Walks(), express, is_recorded
        self.plain_calls = 0  # that `express` could have served

    def lookup(self) -> int:
        client = self._client
        descriptor, key, value, flags = client.arguments(_ENTRY)
        held = self._open(descriptor, _READ, flags, LOCK)
        if isinstance(map_ := held.map, KeyedMap):
            found = self._values(held, map_, client.read(key, map_.key_size))
            self._speed_up(held, map_)
        elif isinstance(map_, BloomFilter):
            return 0 if map_.may_hold(client.read(value, map_.value_size)) else -ENOENT
        elif isinstance(map_, Queue):
            require(not key)
            found = map_.peek() or b""
        else:
            return -ENOTSUPP
        if not found:
            return -ENOENT
        client.write(value, found)
        return 0

    def update(self) -> int:
        client = self._client
        descriptor, key, value, flags = client.arguments(_ENTRY)
        held = self._open(descriptor, _WRITE, flags, 0xFFFFFFFF)
        if isinstance(map_ := held.map, Queue | BloomFilter):
            require(not key)
            values = [client.read(value, map_.value_size)]
            refusal = self._do(steps.Push(name=map_.name, values=values, flags=flags))
        else:
            keyed = _keyed(held)
            entry = client.read(key, map_.key_size), client.read(value, _width(keyed))
            refusal = self._store(held, keyed, *entry, flags)
            self._speed_up(held, keyed)
        return refusal[1] if refusal else 0

    def delete(self) -> int:
        descriptor, address, value, flags = self._client.arguments(_ENTRY)
        held = self._open(descriptor, _WRITE, value | flags, 0)
        require(not isinstance(held.map, Queue))
        map_ = _keyed(held)
        key = self._client.read(address, map_.key_size)
        if isinstance(map_, ProgramArray | MapOfMaps):
            require(map_.has_slot(key), E2BIG)
        result: int = self._do(steps.Delete(name=map_.name, key=key))
        return result

    def take(self) -> int:
        descriptor, address, value, flags = self._client.arguments(_ENTRY)
        held = self._open(descriptor, _READ | _WRITE, flags, LOCK)
        if isinstance(map_ := held.map, Queue):
            require(not address)
            found = self._do(steps.Pop(name=map_.name))
        else:
            require(type(map_) in (Hash, LruHash), ENOTSUPP)
            key = self._client.read(address, map_.key_size)
            found = self._values(held, _keyed(held), key)
            self._do(steps.Delete(name=map_.name, key=key))
        require(found, ENOENT)
        self._client.write(value, found)
        return 0

    def next_key(self) -> int:
        descriptor, key, following, flags = self._client.arguments(_ENTRY)
        held = self._open(descriptor, _READ, flags, 0)
        require(not isinstance(held.map, Queue))
        map_ = _keyed(held)
        start = self._walks.after(held, map_, self._client.read(key, map_.key_size)) if key else 0
        found, _ = self._walks.keys(held, map_, start, 1)
        require(found, ENOENT)
        self._client.write(following, found)
        return 0

    def freeze(self) -> int:
        held = self._objects.at(descriptor := self._client.arguments(_FREEZE).fd, HeldMap)
        require(not (isinstance(held.map, KeyedMap) and held.map.opaque), ENOTSUPP)
        self._open(descriptor, _WRITE, 0, 0).is_frozen = True
        self._express.admit(held.id, None)
        if held.shared:
            held.shared.freeze()
        return 0

    def lookup_batch(self, *, deletes: bool = False) -> int:
        client, (given, held, map_) = self._client, self._batch(_READ | _WRITE * deletes)
        is_hash = "hash" in map_.kind.name
        require(is_hash or not deletes, ENOTSUPP)
        if not given.number:
            return 0
        # A hash's place is a 32-bit number of Linux's choosing. The others' is the last key.
        place = client.read(given.start, 4 if is_hash else map_.key_size) if given.start else b""
        start = index_of(place) if is_hash or not place else self._walks.after(held, map_, place)
        done, most = 0, max(_AT_ONCE // _width(map_), 1)
        while done < given.number:
            keys, start = self._walks.keys(held, map_, start, min(given.number - done, most))
            if not keys:
                break
            place = keys[-map_.key_size :]
            if isinstance(map_, MapOfMaps):
                keys = b"".join(key for key in split(keys, map_.key_size) if map_.lookup(key))
            client.write(given.keys + done * map_.key_size, keys)
            client.write(given.values + done * _width(map_), self._values(held, map_, keys))
            if deletes:
                self._do(DeleteAll(name=map_.name, keys=keys))
            done += len(keys) // map_.key_size
        client.reply(_BATCH, "number", done)
        if is_hash or done:
            client.write(given.end, key_at(start) if is_hash else place)
        has_more = self._walks.keys(held, map_, start, 1)[0] if is_hash else done == given.number
        return 0 if has_more else -ENOENT

    def change_batch(self, *, deletes: bool = False) -> int:
        client, (given, held, map_) = self._client, self._batch(_WRITE)
        require(not (deletes and isinstance(map_, Array)), ENOTSUPP)
        key_size, width = map_.key_size, _width(map_)
        done, error, most = 0, 0, max(_AT_ONCE // width, 1)
        try:
            while done < given.number and not error:
                count = min(given.number - done, most)
                keys = client.read(given.keys + done * key_size, count * key_size)
                if deletes:
                    index, error = self._do(DeleteAll(name=map_.name, keys=keys))
                else:
                    values = client.read(given.values + done * width, count * width)
                    index, error = self._store(held, map_, keys, values, given.entry_flags) or (
                        0,
                        0,
                    )
                done += index if error else count
        finally:
            client.reply(_BATCH, "number", done)
        return error

    def _speed_up(self, held: HeldMap, map_: KeyedMap) -> None:
        """An update that a trace needs must be a step."""
        if type(map_) in _PLAIN and not (map_.is_per_cpu or held.is_restricted):
            self._express.admit(held.id, map_, not (self._is_recorded or held.is_frozen))
            self.plain_calls += 1

    def _batch(self, access: int) -> tuple[Any, HeldMap, KeyedMap]:
        given = self._client.arguments(_BATCH)
        held = self._open(given.fd, access, given.entry_flags, LOCK | 3 * (access == _WRITE))
        require(type(held.map) in _BATCHED, ENOTSUPP)
        require(not given.flags)
        return given, held, _keyed(held)

    def _open(self, descriptor: int, access: int, flags: int, allowed: int) -> HeldMap:
        held = self._objects.at(descriptor, HeldMap)
        if held.is_restricted:
            require(os.lstat(self._client.link(descriptor)).st_mode & access == access, EPERM)
        if held.is_frozen and access & _WRITE:
            raise Refusal(EPERM)
        if flags:
            require(not flags & ~allowed)
            require(not flags & LOCK or (isinstance(held.map, KeyedMap) and held.map.has_lock))
        return held

    def _values(self, held: HeldMap, map_: KeyedMap, keys: bytes) -> bytes:
        """As clients get them, up to the first key that has none."""
        values = map_.read_all(keys)
        if map_.is_per_cpu:
            stride = map_.value_size + 7 & -8
            return b"".join(
                (map_.value_on_cpu(key, cpu) if cpu else value).ljust(stride, b"\0")
                for key, value in zip(
                    split(keys, map_.key_size), split(values, map_.value_size), strict=False
                )
                for cpu in range(possible_cpus())
            )
        if held.members:
            return b"".join(key_at(held.members[index_of(value)].id) for value in split(values, 4))
        return values

    def _store(
        self, held: HeldMap, map_: KeyedMap, keys: bytes, values: bytes, flags: int
    ) -> tuple[int, int] | None:
        """The index and the error of the first refusal."""
        if type(map_) not in _PLAIN:
            values = b"".join(key_at(self._member(held, v, flags)) for v in split(values, 4))
        elif map_.is_per_cpu:
            return self._store_on_cpus(map_, keys, values, flags)
        if held.shared:
            held.shared.take()
        refusal: tuple[int, int] | None = self._do(
            steps.Update(name=map_.name, keys=keys, values=values, flags=flags)
        )
        if held.shared:
            held.shared.give()
        return refusal

    def _store_on_cpus(
        self, map_: KeyedMap, keys: bytes, values: bytes, flags: int
    ) -> tuple[int, int] | None:
        size, name = map_.value_size, map_.name
        entries = zip(split(keys, map_.key_size), split(values, _width(map_)), strict=True)
        for index, (key, row) in enumerate(entries):
            first, *others = (value[:size] for value in split(row, size + 7 & -8))
            if refusal := self._do(steps.Update(name=name, keys=key, values=first, flags=flags)):
                return index, refusal[1]
            for cpu, value in enumerate(others, 1):
                if value != map_.value_on_cpu(key, cpu):
                    self._do(steps.UpdateOnCpu(name=name, key=key, cpu=cpu, value=value))
        return None

    def _member(self, held: HeldMap, descriptor: bytes, flags: int) -> int:
        """The value that stands for a map or a program."""
        if not isinstance(held.map, MapOfMaps | ProgramArray):
            raise no_model(f"filling a map of type {held.map.kind.name}")
        require(flags == ANY or held.map.is_hash)
        member: HeldMap | HeldProgram
        if isinstance(held.map, MapOfMaps):
            value = id_of((member := self._objects.at(index_of(descriptor), HeldMap)).map)
        else:
            member = self._objects.at(index_of(descriptor), HeldProgram)
            require(held.program_type in (None, member.type))
            held.program_type, value = member.type, self._pc_of(member)
        held.members[value] = member
        return value


def _keyed(held: HeldMap) -> KeyedMap:
    if not isinstance(map_ := held.map.keyed_part, KeyedMap):
        raise Refusal(ENOTSUPP)
    return map_


def _width(map_: KeyedMap) -> int:
    """Of a value in a client's memory."""
    if map_.is_per_cpu:
        return (map_.value_size + 7 & -8) * possible_cpus()
    return map_.value_size if type(map_) in _PLAIN else 4
