"""The user's view of a map with keys."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import Any

from emu.ebpf.api import steps
from emu.ebpf.api.codecs import MapCodec
from emu.ebpf.api.steps import Do
from emu.ebpf.api.view import MapView, update_flags
from emu.ebpf.maps.base import ANY, KeyedMap, index_of, key_at
from emu.ebpf.maps.references import MapOfMaps, id_of
from emu.ebpf.maps.table import MapTable
from emu.ebpf.runtime.errno import E2BIG, EINVAL, ENOENT
from emu.ebpf.runtime.memory import SPACE_SHIFT
from emu.ebpf.runtime.programs import Programs
from emu.ebpf.runtime.values import Missing
from emu.errors import UsageError, unknown_name
from emu.loaders.bpf.specs import Function


class KeyedView(MapView[KeyedMap], MutableMapping[Any, Any]):
    """Keys and values are typed by BTF; bytes always do too. What is read is a copy.

    An array has a value at every index, but lists only those that are not all zeros.
    """

    def __init__(self, map_: KeyedMap, do: Do, *, typed: bool = True) -> None:
        super().__init__(map_, do)
        self._typed = typed
        self.key_codec = MapCodec(map_, "key", map_.spec.key_type_id, map_.key_size)
        self.value_codec = MapCodec(map_, "value", map_.spec.value_type_id, map_.value_size)

    @property
    def raw(self) -> KeyedView:
        """The same map, whose keys and values are read as bytes."""
        return KeyedView(self._map, self._do, typed=False)

    def __getitem__(self, key: object) -> Any:
        data = self._stored(key)
        return self._decode(data) if self._typed else data

    def __setitem__(self, key: object, value: object) -> None:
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
        return self._map.value(self.key_codec.encode(key)) is not None

    def __iter__(self) -> Iterator[Any]:
        keys = self._map.keys()
        return map(self.key_codec.decode_key, keys) if self._typed else iter(keys)

    def __len__(self) -> int:
        return len(self._map)

    def put(self, key: object, value: object, flags: int | str = ANY) -> None:
        """An update with Linux's flags: "any", "noexist" or "exist"."""
        self._store([(key, value)], update_flags(flags))

    def update(self, other: Any = (), /, **more: Any) -> None:
        pairs = other.items() if isinstance(other, Mapping) else other
        self._store([*pairs, *more.items()], ANY)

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

    def _stored(self, key: object) -> bytes:
        if (data := self._map.value(self.key_codec.encode(key))) is None:
            raise self._missing(key)
        return data

    def _store(self, pairs: Iterable[tuple[object, object]], flags: int) -> None:
        keys, values = [], []
        for key, value in pairs:
            keys.append(self.key_codec.encode(key))
            values.append(self._encode(keys[-1], value))
        step = steps.Update(
            name=self.name, keys=b"".join(keys), values=b"".join(values), flags=flags
        )
        if refusal := self._do(step):
            key, error = keys[refusal[0]], refusal[1]
            past_end = error == -E2BIG and "hash" not in self.type
            reason = f"its indexes are 0 to {self.max_entries - 1:,}" if past_end else None
            raise self._refused(f"the key {self.key_codec.decode(key)!r}", error, reason)

    def _encode(self, key: bytes, value: object) -> bytes:
        return self.value_codec.encode(value)

    def _decode(self, data: bytes) -> Any:
        return self.value_codec.decode(data)

    def _show(self, data: bytes) -> Any:
        return self.value_codec.shown(data)

    def _missing(self, key: object) -> Missing:
        return Missing(f"map {self.name} has no entry for {key!r}")


class ProgramsView(KeyedView):
    """Values are programs' names."""

    def __init__(
        self, map_: KeyedMap, do: Do, programs: Programs, find: Callable[[str], Function]
    ) -> None:
        super().__init__(map_, do)
        self._routines, self._find = programs.routines, find

    def _encode(self, key: bytes, value: object) -> bytes:
        if not isinstance(value, str):
            raise UsageError(f"map {self.name} holds programs; give one's name, not {value!r:.40}")
        return key_at(self._find(value).pc)

    def _decode(self, data: bytes) -> Any:
        return self._routines[index_of(data)].name

    _show = _decode


class InnerMapsView(KeyedView):
    """Values are maps. Assign one of the object's, or its name, or the entries for a new one."""

    _map: MapOfMaps

    def __init__(self, map_: MapOfMaps, do: Do, table: MapTable, views: Mapping[str, Any]) -> None:
        super().__init__(map_, do)
        self._table, self._views = table, views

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

    def _encode(self, key: bytes, value: Any) -> bytes:
        table = self._table
        if isinstance(value, dict):
            entries, value = value, self._new_map(key)
            if entries:
                value.update(entries)
        name = value.name if isinstance(value, MapView) else value
        if not isinstance(name, str):
            raise UsageError(
                f"map {self.name} holds maps; give one, its name, or a dict of its entries"
            )
        if name not in table.by_name:
            raise UsageError(unknown_name("map", name, table.by_name))
        if reason := self._map.mismatch(table.by_name[name]):
            raise self._refused(f"to hold {name}", -EINVAL, reason)
        return key_at(id_of(table.by_name[name]))

    def _decode(self, data: bytes) -> Any:
        return self._views[self._show(data)]

    def _show(self, data: bytes) -> Any:
        return self._table.by_handle[index_of(data) << SPACE_SHIFT].name
