"""Writing the file of `--maps-out`.

Hash, array, LRU and LPM maps are always there, as a dump from the kernel has them. All else is
there only where it differs from the state in which an object is loaded.
"""

import json
from collections.abc import Iterable, Iterator
from typing import IO

from emu.ebpf.api import steps
from emu.ebpf.api.globals import Globals
from emu.ebpf.api.maps.syntax import GLOBALS, OTHER_CPUS
from emu.ebpf.api.objects import Objects
from emu.ebpf.api.steps import Do
from emu.ebpf.maps.arena import Arena
from emu.ebpf.maps.base import KeyedMap, Map, index_of, key_at, split
from emu.ebpf.maps.buffers import PerfEventArray, UserRingBuffer
from emu.ebpf.maps.kinds import is_dumped
from emu.ebpf.maps.opaque import OWNERS, SPIN_LOCK
from emu.ebpf.maps.queues import BloomFilter, Queue, Stack
from emu.ebpf.maps.references import MapOfMaps, ProgramArray
from emu.ebpf.maps.table import MapTable
from emu.ebpf.runtime.memory import SPACE_SHIFT

_AT_ONCE = 1 << 14
_WORTH_NUMPY = 100_000  # entries to sort

Text = Iterable[str]


class Writer:
    def __init__(
        self, file: IO[str], table: MapTable, objects: Objects, variables: Globals, do: Do
    ) -> None:
        self._file, self._table, self._objects = file, table, objects
        self._globals, self._do = variables, do
        self._named = set(table.declared)  # the maps that the rest of the file can refer to

    def write(self) -> None:
        self._file.writelines(_joined("{", self._members(), "}"))

    def _members(self) -> Iterator[Text]:
        for map_ in self._table.declared:
            if (content := self._content(map_)) is not None:
                yield _prefixed(f"{json.dumps(map_.name)}: ", content)
        others = [
            {"map": map_.name, "key": key.hex(), "cpu": cpu, "value": value.hex()}
            for map_ in self._table.by_name.values()
            if map_ in self._named and isinstance(map_, KeyedMap)
            for key, cpu, value in map_.on_other_cpus()
        ]
        if others:
            yield [f'"{OTHER_CPUS}": {json.dumps(others)}']
        if changed := dict(self._saved_globals()):
            yield [f'"{GLOBALS}": {json.dumps(changed)}']

    def _saved_globals(self) -> Iterator[tuple[str, str]]:
        """Without the addresses of objects, which a later run would not have."""
        for name, value in self._globals.changed():
            kept = bytearray(value)
            for kind, start, end in self._globals.opaque_fields(name):
                if kind in OWNERS and any(value[start:end]):
                    kept[start:end] = bytes(end - start)
                    self._say_unsaved(f"kernel objects in {name}")
            yield name, kept.hex()

    def _say_unsaved(self, what: str) -> None:
        self._do(steps.Note(text=f"the maps file: {what} are not saved"))

    def _content(self, map_: Map) -> Text | None:
        """None if there is nothing to save."""
        if isinstance(map_, ProgramArray | MapOfMaps):
            return self._references(map_)
        if isinstance(map_, KeyedMap):
            if any(field.kind != SPIN_LOCK for field in map_.opaque) and len(map_):
                self._say_unsaved(f"timers and kernel objects in {map_.name}")
            is_always = is_dumped(map_) and "." not in map_.name
            is_blank = map_.kind.name.endswith("cgroup_storage") and not any(map_.dump()[1])
            return _entries(map_) if is_always or (len(map_) and not is_blank) else None
        if isinstance(map_, Arena) and map_.is_used:
            self._say_unsaved(f"the allocated pages of {map_.name}")
        if isinstance(map_, PerfEventArray) and len(map_.counters):
            return ['{"counters": ', *_entries(map_.counters), "}"]
        if isinstance(map_, BloomFilter) and any(map_.bits):
            return [f'{{"bits": "{map_.bits.hex()}"}}']
        if isinstance(map_, Queue | UserRingBuffer):
            values = list(map_ if isinstance(map_, Queue) else map_.samples)
            pushed = values[::-1] if isinstance(map_, Stack) else values
            return [json.dumps([{"value": value.hex()} for value in pushed])] if values else None
        return None

    def _references(self, map_: KeyedMap) -> Text | None:
        slots = dict(map_.entries())
        emptied = sorted({key_at(index) for index, _ in map_.spec.initial} - slots.keys())
        entries: list[Text] = [[f'{{"key": "{key.hex()}", "value": null}}'] for key in emptied]
        is_changed = bool(emptied)
        first = {key_at(index): reference.name for index, reference in map_.spec.initial}
        for key, value in sorted(slots.items()):
            inner = self._table.by_handle.get(index_of(value) << SPACE_SHIFT)
            if isinstance(map_, ProgramArray) or inner is None:
                name, inner = self._objects.name_at(index_of(value)), None
            else:
                name = inner.name
            is_changed |= name != first.get(key)
            text = [f'{{"key": "{key.hex()}", "value": {json.dumps(name)}}}']
            if inner is not None and inner not in self._named:
                self._named.add(inner)
                head = {"key": key.hex(), "name": name, "max_entries": inner.spec.max_entries}
                content = self._content(inner) or ["[]"]
                text = [json.dumps(head)[:-1], ', "value": ', *content, "}"]
            entries.append(text)
        return _joined("[", entries, "]") if is_changed else None


def _entries(map_: KeyedMap) -> Text:
    (keys, values), k, v = map_.dump(), map_.key_size, map_.value_size
    keys, values = _sorted(keys, values, k, v)

    def text(n: int) -> Text:
        some_keys = keys[n * k : (n + _AT_ONCE) * k].hex(" ", k).split()
        some_values = values[n * v : (n + _AT_ONCE) * v].hex(" ", v).split()
        pairs = zip(some_keys, some_values, strict=True)
        return [", ".join([f'{{"key": "{key}", "value": "{value}"}}' for key, value in pairs])]

    return _joined("[", map(text, range(0, len(keys) // k, _AT_ONCE)), "]")


def _sorted(keys: bytes, values: bytes, k: int, v: int) -> tuple[bytes, bytes]:
    if len(keys) // k < _WORTH_NUMPY:
        pairs = sorted(zip(split(keys, k), split(values, v), strict=True))
        return b"".join(key for key, _ in pairs), b"".join(value for _, value in pairs)
    from emu.ebpf.api.arrays import rearranged, sorted_order

    order = sorted_order(keys, k)
    return rearranged(keys, k, order), rearranged(values, v, order)


def _prefixed(start: str, rest: Text) -> Text:
    yield start
    yield from rest


def _joined(opening: str, parts: Iterable[Text], closing: str) -> Text:
    yield opening
    for n, part in enumerate(parts):
        yield from _prefixed(", " if n else "", part)
    yield closing
