"""The user's view of a map with keys."""

from __future__ import annotations

from collections.abc import ItemsView, Iterable, Iterator, Mapping, MutableMapping, ValuesView
from itertools import chain, islice, repeat
from typing import Any

from emu.ebpf.api import steps
from emu.ebpf.api.codecs import MapCodec
from emu.ebpf.api.objects import Objects
from emu.ebpf.api.steps import Do
from emu.ebpf.api.view import MapView, update_flags
from emu.ebpf.maps.base import ANY, KeyedMap, index_of, key_at, split
from emu.ebpf.maps.references import MapOfMaps, id_of
from emu.ebpf.maps.table import MapTable
from emu.ebpf.runtime.errno import E2BIG, EINVAL, ENOENT
from emu.ebpf.runtime.memory import SPACE_SHIFT
from emu.ebpf.runtime.values import Missing
from emu.errors import UsageError

_AT_ONCE = 1 << 14


class KeyedView(MapView[KeyedMap], MutableMapping[Any, Any]):
    """Keys and values are typed by BTF; bytes always do too. What is read is a copy.

    An array has a value at every index, but lists only those that are not all zeros.
    A slice of indexes, or a NumPy array of keys, stands for many entries.
    """

    def __init__(
        self, map_: KeyedMap, do: Do, *, typed: bool = True, is_recorded: bool = True
    ) -> None:
        super().__init__(map_, do)
        self._typed, self._is_recorded = typed, is_recorded
        self.key_codec = MapCodec(map_, "key", map_.spec.key_type_id, map_.key_size)
        self.value_codec = MapCodec(map_, "value", map_.spec.value_type_id, map_.value_size)
        self._read, self._update = map_.read_some, map_.update_some
        self._decode = self.value_codec.decode if typed else bytes

    @property
    def raw(self) -> KeyedView:
        """The same map, whose keys and values are read as bytes."""
        return KeyedView(self._map, self._do, typed=False, is_recorded=self._is_recorded)

    def __getitem__(self, key: Any) -> Any:
        if type(key) is slice:
            return list(self._decode_all(self._stored_all(self._indexes(key))))
        if type(key) is not int and getattr(key, "dtype", None) and key.ndim:
            from emu.ebpf.api import arrays

            values = self._stored_all(arrays.packed(key, self.key_codec))
            return arrays.unpacked(values, self.value_codec)
        return self._decode(self._stored(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        if type(key) is slice:
            self._store_column(self._indexes(key), value)
        elif type(key) is not int and getattr(key, "dtype", None) and key.ndim:
            from emu.ebpf.api import arrays

            self._store_column(arrays.packed(key, self.key_codec), value)
        else:
            self.put(key, value)

    def __delitem__(self, key: object) -> None:
        error = self._do(steps.Delete(name=self.name, key=self.key_codec.encode(key)))
        if error == -ENOENT:
            raise self._missing(key)
        if error:
            is_array = self.type in ("array", "percpu_array")
            reason = "an array's entries can only be overwritten" if is_array else None
            raise self._refused(f"to delete {key!r}", error, reason)

    def __contains__(self, key: object) -> bool:
        return self._read(self.key_codec.encode(key), self._new_value()) == 1

    def __iter__(self) -> Iterator[Any]:
        return self._decode_keys(self._map.dump()[0])

    def __len__(self) -> int:
        return len(self._map)

    def items(self) -> ItemsView[Any, Any]:
        return _Items(self)

    def values(self) -> ValuesView[Any]:
        return _Values(self)

    def arrays(self) -> tuple[Any, Any]:
        """The keys and the values, as two NumPy arrays."""
        from emu.ebpf.api.arrays import unpacked

        keys, values = self._map.dump()
        return unpacked(keys, self.key_codec), unpacked(values, self.value_codec)

    def put(self, key: object, value: object, flags: int | str = ANY) -> None:
        """An update with Linux's flags: "any", "noexist" or "exist"."""
        data, number = self.key_codec.encode(key), update_flags(flags) if flags != ANY else ANY
        if self._is_recorded:
            self.store(data, self._encode(data, [value]), number)
        elif error := self._update(data, self.value_codec.encode(value), number)[1]:
            raise self._refused_key(data, error)

    def update(self, other: Any = (), /, **more: Any) -> None:
        pairs = chain(other.items() if isinstance(other, Mapping) else other, more.items())
        keys, values = bytearray(), bytearray()
        while some := list(islice(pairs, _AT_ONCE)):
            keys += (packed := self.key_codec.encode_all([key for key, _ in some]))
            values += self._encode(packed, [value for _, value in some])
        self.store(bytes(keys), bytes(values))

    def store(self, keys: bytes, values: bytes, flags: int = ANY) -> None:
        """An update of keys and values whose bytes are laid end to end."""
        if refusal := self._do(steps.Update(name=self.name, keys=keys, values=values, flags=flags)):
            start = refusal[0] * (size := self.key_codec.size)
            raise self._refused_key(keys[start : start + size], refusal[1])

    def set_fields(self, key: object, /, **fields: object) -> None:
        """Change some fields of an entry's value, and keep the rest."""
        value = self._stored(key)
        for name, field in fields.items():
            value = self.value_codec.encode_field(value, name, field)
        self[key] = value

    def clear(self) -> None:
        self._do(steps.Clear(name=self.name))

    def as_data(self) -> Any:
        key_of = self.key_codec.shown
        return [{"key": key_of(k), "value": self._show(v)} for k, v in self._map.entries()]

    def _new_value(self) -> memoryview:
        return memoryview(bytearray(self.value_codec.size))

    def _stored(self, key: object) -> bytes:
        if not self._read(self.key_codec.encode(key), value := self._new_value()):
            raise self._missing(key)
        return value.tobytes()

    def _stored_all(self, keys: bytes) -> bytes:
        values, size = self._map.read_all(keys), self.key_codec.size
        if (end := len(values) // self.value_codec.size * size) < len(keys):
            raise self._missing(self.key_codec.decode(keys[end : end + size]))
        return values

    def _indexes(self, part: slice) -> bytes:
        if "array" not in self.type and part.stop is None:
            raise UsageError(f"map {self.name} is no array, so a slice of its keys needs an end")
        indexes = range(self.max_entries if "array" in self.type else part.stop)[part]
        pieces = (indexes[n : n + _AT_ONCE] for n in range(0, len(indexes), _AT_ONCE))
        return b"".join(map(self.key_codec.encode_all, pieces))

    def _store_column(self, keys: bytes, given: Any) -> None:
        """`given` has a value for each key, or is the one value for them all."""
        count, size = len(keys) // self.key_codec.size, self.value_codec.size
        if getattr(given, "dtype", None) and given.ndim:
            from emu.ebpf.api.arrays import packed

            values = packed(given, self.value_codec)
        elif isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping):
            rest = iter(given)
            values = b"".join(
                self._encode(b"", some) for some in iter(lambda: list(islice(rest, _AT_ONCE)), [])
            )
        else:
            values = self._encode(keys, [given]) * count
        if len(values) != count * size:
            raise UsageError(f"map {self.name}: {len(values) // size:,} values for {count:,} keys")
        self.store(keys, values)

    def _encode(self, keys: bytes, values: list[Any]) -> bytes:
        return self.value_codec.encode_all(values)

    def _decode_keys(self, keys: bytes) -> Iterator[Any]:
        codec = self.key_codec
        return codec.decode_all(keys, as_keys=True) if self._typed else split(keys, codec.size)

    def _decode_all(self, values: bytes) -> Iterator[Any]:
        if self._decode is self.value_codec.decode:
            return self.value_codec.decode_all(values)
        return map(self._decode, split(values, self.value_codec.size))

    def _refused_key(self, key: bytes, error: int) -> UsageError:
        past_end = error == -E2BIG and "hash" not in self.type
        reason = f"its indexes are 0 to {self.max_entries - 1:,}" if past_end else None
        return self._refused(f"the key {self.key_codec.decode(key)!r}", error, reason)

    def _show(self, data: bytes) -> Any:
        return self.value_codec.shown(data)

    def _missing(self, key: object) -> Missing:
        return Missing(f"map {self.name} has no entry for {key!r}")


class _Items(ItemsView[Any, Any]):
    _mapping: KeyedView

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        keys, values = (view := self._mapping)._map.dump()
        return zip(view._decode_keys(keys), view._decode_all(values), strict=True)


class _Values(ValuesView[Any]):
    _mapping: KeyedView

    def __iter__(self) -> Iterator[Any]:
        return self._mapping._decode_all(self._mapping._map.dump()[1])


class ProgramsView(KeyedView):
    """Values are programs' names."""

    def __init__(self, map_: KeyedMap, do: Do, objects: Objects) -> None:
        super().__init__(map_, do)
        self._objects, self._decode = objects, self._show

    def _encode(self, keys: bytes, values: list[Any]) -> bytes:
        for value in values:
            if not isinstance(value, str):
                raise UsageError(
                    f"map {self.name} holds programs; give one's name, not {value!r:.40}"
                )
        return b"".join(key_at(self._objects.pc_of(name)) for name in values)

    def _show(self, data: bytes) -> Any:
        return self._objects.name_at(index_of(data))


class InnerMapsView(KeyedView):
    """Values are maps. Assign one of the object's, or its name, or the entries for a new one."""

    _map: MapOfMaps

    def __init__(self, map_: MapOfMaps, do: Do, table: MapTable, views: Mapping[str, Any]) -> None:
        super().__init__(map_, do)
        self._table, self._views = table, views
        self._decode = lambda data: views[self._show(data)]

    def create(self, key: object, max_entries: int | None = None) -> Any:
        """Put a new, empty map at `key`, and return it."""
        self[key] = inner = self._new_map(self.key_codec.encode(key), max_entries)
        return inner

    def _new_map(self, key: bytes, max_entries: int | None = None) -> Any:
        if (template := self._map.spec.inner) is None:
            raise UsageError(f"map {self.name} does not say what its inner maps are like")
        if max_entries is not None and not 0 < max_entries < 1 << 32:
            raise UsageError(f"max_entries must be 1 to 2^32 - 1, not {max_entries}")
        name = self._table.free_name(
            f"{self.name}[{index_of(key) if len(key) <= 8 else key.hex()}]"
        )
        self._do(
            steps.Create(name=self.name, inner=name, entries=max_entries or template.max_entries)
        )
        return self._views[name]

    def _encode(self, keys: bytes, values: list[Any]) -> bytes:
        own_keys = chain(split(keys, self.key_codec.size), repeat(b""))
        return b"".join(map(self._id, own_keys, values))

    def _id(self, key: bytes, value: Any) -> bytes:
        if isinstance(value, dict):
            entries, value = value, self._new_map(key)
            if entries:
                value.update(entries)
        name = value.name if isinstance(value, MapView) else value
        if not isinstance(name, str):
            raise UsageError(
                f"map {self.name} holds maps; give one, its name, or a dict of its entries"
            )
        inner = self._table.by_name[self._views[name].name]
        if reason := self._map.mismatch(inner):
            raise self._refused(f"to hold {name}", -EINVAL, reason)
        return key_at(id_of(inner))

    def _show(self, data: bytes) -> Any:
        return self._table.by_handle[index_of(data) << SPACE_SHIFT].name
