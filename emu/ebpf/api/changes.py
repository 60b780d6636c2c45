"""Performing the steps by which the user changes maps.

A refusal is a step's result rather than an error, so that a run which met one still replays.
"""

from collections.abc import Iterable
from typing import Any

from emu.ebpf.api import steps
from emu.ebpf.isa.integers import WORD
from emu.ebpf.maps.base import KeyedMap
from emu.ebpf.maps.buffers import Channel, UserRingBuffer
from emu.ebpf.maps.queues import BloomFilter, Queue
from emu.ebpf.maps.references import MapOfMaps
from emu.ebpf.maps.table import MapTable
from emu.errors import InputError


def perform(table: MapTable, step: steps.MapStep) -> Any:
    map_ = table.by_name.get(step.name)
    keyed = map_.keyed_part if map_ is not None else None
    match step:
        case steps.Update() if isinstance(keyed, KeyedMap):
            return _update(keyed, step)
        case steps.Delete() if isinstance(keyed, KeyedMap) and len(step.key) == keyed.key_size:
            return keyed.delete(step.key)
        case steps.UpdateOnCpu() if isinstance(map_, KeyedMap) and step.cpu > 0:
            if (len(step.key), len(step.value)) == (map_.key_size, map_.value_size):
                return map_.set_on_cpu(step.key, step.cpu, step.value)
        case steps.SetBits() if isinstance(map_, BloomFilter) and len(step.bits) == len(map_.bits):
            both = int.from_bytes(map_.bits) | int.from_bytes(step.bits)
            map_.bits[:] = both.to_bytes(len(step.bits))
            return None
        case steps.Clear() if isinstance(keyed, KeyedMap):
            return keyed.clear()
        case steps.Create() if isinstance(map_, MapOfMaps) and map_.spec.inner:
            if step.inner not in table.by_name and step.entries >= 0:
                spec = map_.spec.inner._replace(name=step.inner, max_entries=step.entries)
                return table.create(spec, map_.btf, map_.origin, is_declared=False)
        case steps.Push() if isinstance(map_, Queue | BloomFilter | UserRingBuffer):
            if all(map_.value_size in (0, len(value)) for value in step.values):
                return _first_refusal(map_.push(value, step.flags & WORD) for value in step.values)
        case steps.Pop() if isinstance(map_, Queue):
            return map_.pop()
        case steps.Read() if isinstance(map_, Channel):
            return map_.read()
        case steps.SetReader() if isinstance(map_, Channel):
            map_.has_reader, map_.is_reader_chosen = step.value, True
            return None
        case steps.SetEventType() if isinstance(map_, Channel):
            map_.event_type = step.value
            return None
    raise _damaged()


def _update(map_: KeyedMap, step: steps.Update) -> tuple[int, int] | None:
    count, odd = divmod(len(step.keys), map_.key_size)
    if odd or len(step.values) != count * map_.value_size:
        raise _damaged()
    return map_.update_all(step.keys, step.values, step.flags & WORD)


def _first_refusal(results: Iterable[int]) -> tuple[int, int] | None:
    """Its index and error. Nothing after it is tried."""
    return next(((n, error) for n, error in enumerate(results) if error), None)


def _damaged() -> InputError:
    return InputError("a saved step does not fit the program's maps")
