"""The steps by which the user changes maps.

A refusal is a step's result rather than an error, so that a run which met one still replays.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from emu.ebpf.integers import WORD
from emu.ebpf.maps.base import KeyedMap, Map
from emu.ebpf.maps.references import MapOfMaps
from emu.errors import InputError
from emu.instrument.journal import Step, step_field

if TYPE_CHECKING:
    from emu.ebpf.maps.table import MapTable


def perform(table: MapTable, step: Step) -> Any:
    action = step_field(step, "action", str)
    if action == "show":
        table.is_shown = True
        return None
    map_ = table.by_name.get(step_field(step, "name", str))
    if map_ is not None and action in ("update", "delete", "clear"):
        map_ = map_.keyed_part
    match action:
        case "update" if isinstance(map_, KeyedMap):
            return _update(map_, step)
        case "delete" if isinstance(map_, KeyedMap):
            return map_.delete(_sized(step_field(step, "key", bytes), map_.key_size))
        case "clear" if isinstance(map_, KeyedMap):
            return map_.clear()
        case "create" if isinstance(map_, MapOfMaps) and map_.spec.inner:
            name, entries = step_field(step, "inner", str), step_field(step, "entries", int)
            if name not in table.by_name and entries >= 0:
                return table.create(map_.spec.inner._replace(name=name, max_entries=entries))
        case _ if map_ is not None:
            return _perform_without_keys(map_, action, step)
    raise _damaged()


def _update(map_: KeyedMap, step: Step) -> tuple[int, int] | None:
    """Keys and values are each laid end to end. Gives the first refused entry's index and error."""
    keys, values = step_field(step, "keys", bytes), step_field(step, "values", bytes)
    flags, key_size, value_size = _flags(step), map_.key_size, map_.value_size
    count = len(keys) // key_size
    _sized(keys, count * key_size)
    _sized(values, count * value_size)
    for n in range(count):
        key = keys[n * key_size : (n + 1) * key_size]
        if refusal := map_.update(key, values[n * value_size : (n + 1) * value_size], flags):
            return n, refusal
    return None


def _perform_without_keys(map_: Map, action: str, step: Step) -> Any:
    from emu.ebpf.maps.buffers import Channel, UserRingBuffer
    from emu.ebpf.maps.queues import BloomFilter, Queue

    match action:
        case "push" if isinstance(map_, Queue | BloomFilter | UserRingBuffer):
            for n, value in enumerate(step_field(step, "values", list)):
                if refusal := map_.push(_sized(value, map_.value_size or None), _flags(step)):
                    return n, refusal
            return None
        case "pop" if isinstance(map_, Queue):
            return map_.pop()
        case "read" if isinstance(map_, Channel):
            return map_.read()
        case "reader" if isinstance(map_, Channel):
            map_.has_reader = step_field(step, "value", bool)
            return None
        case "type" if isinstance(map_, Channel):
            map_.event_type = step_field(step, "value", str | None)
            return None
    raise _damaged()


def _flags(step: Step) -> int:
    flags: int = step_field(step, "flags", int)
    return flags & WORD


def _sized(data: object, size: int | None) -> bytes:
    if not isinstance(data, bytes) or size not in (None, len(data)):
        raise _damaged()
    return data


def _damaged() -> InputError:
    return InputError("a saved step does not fit the program's maps")
