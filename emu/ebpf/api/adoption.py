"""One build's steps for another, whose programs, maps and fields may have moved."""

from collections.abc import Callable
from typing import Any, NamedTuple

from emu.ebpf.api import steps
from emu.ebpf.api.globals import Globals
from emu.ebpf.api.objects import Objects
from emu.ebpf.kernel.kernel import Kernel
from emu.ebpf.maps.base import Map, index_of, key_at
from emu.ebpf.maps.references import MapOfMaps, ProgramArray, id_of
from emu.ebpf.runtime.memory import SPACE_SHIFT
from emu.ebpf.runtime.values import Codec
from emu.errors import InputError, naming
from emu.instrument.steps import Step
from emu.loaders.btf.reader import Btf, check_nesting

Converter = Callable[[bytes], bytes]


class _Typed(NamedTuple):
    btf: Btf | None
    type_id: int
    size: int


class Build(NamedTuple):
    kernel: Kernel
    objects: Objects
    globals: Globals


def adopt(step: Step, old: Build, new: Build) -> Step:
    """What the new build has dropped becomes a note."""
    with naming("the saved state does not fit the new build"):
        if isinstance(step, steps.SetGlobal):
            was, now = _global(old, step.name), _global(new, step.name)
            if not was or not now:
                return _dropped("global", step.name)
            return _with(step, value=_converter(was, now, f"global {step.name}")(step.value))
        if isinstance(step, steps.MapStep):
            if step.name not in new.kernel.maps.by_name:
                return _dropped("map", step.name)
            return _map_step(step, old, new)
        holds_addresses = isinstance(step, steps.Write | steps.New | steps.Store)
        if holds_addresses and len(old.kernel.memory.spaces) != len(new.kernel.memory.spaces):
            raise InputError("it holds kernel addresses, which the new build's maps have moved")
    return step


def _map_step(step: steps.MapStep, old: Build, new: Build) -> Step:
    was, now = (build.kernel.maps.by_name[step.name].keyed_part for build in (old, new))
    key = _converter(_keys(was), _keys(now), f"a key of map {step.name}")
    value = _converter(_values(was), _values(now), f"a value of map {step.name}")

    def program(data: bytes) -> bytes:
        _needed(new.objects.functions.places, name := old.objects.name_at(index_of(data)))
        return key_at(new.objects.pc_of(name))

    def inner_map(data: bytes) -> bytes:
        name = old.kernel.maps.by_handle[index_of(data) << SPACE_SHIFT].name
        return key_at(id_of(_needed(new.kernel.maps.by_name, name)))

    if isinstance(was, ProgramArray | MapOfMaps):
        value = program if isinstance(was, ProgramArray) else inner_map
    match step:
        case steps.Update():
            keys = _each(key, step.keys, was.key_size)
            return _with(step, keys=keys, values=_each(value, step.values, was.value_size))
        case steps.UpdateOnCpu():
            return _with(step, key=key(step.key), value=value(step.value))
        case steps.Delete():
            return _with(step, key=key(step.key))
        case steps.Push():
            return _with(step, values=list(map(value, step.values)))
    return step


def _converter(old: _Typed, new: _Typed, what: str) -> Converter:
    """Field by field, by name, if the layout has changed. New fields are zero."""
    are_typed = old.btf and new.btf and old.type_id and new.type_id
    if old.size == new.size and (not are_typed or _layout(*old[:2]) == _layout(*new[:2])):
        return bytes
    reader, writer = Codec(*old, what), Codec(*new, what)
    blank = writer.decode(bytes(new.size))
    return lambda data: writer.encode(_shared(reader.decode(data), blank))


def _layout(btf: Btf | None, type_id: int, depth: int = 0) -> list[object]:
    assert btf
    check_nesting(depth)
    return [(m.name, *m[2:], _layout(btf, m.type_id, depth + 1)) for m in btf.members(type_id)]


def _shared(value: Any, blank: Any) -> Any:
    if not (isinstance(value, dict) and isinstance(blank, dict)):
        return value
    if (gone := value.keys() - blank.keys()) and (added := blank.keys() - value.keys()):
        raise InputError(f"field {min(gone)} has gone and {min(added)} is new; save the run again")
    return {name: _shared(value[name], blank[name]) for name in value if name in blank}


def _global(build: Build, name: str) -> _Typed | None:
    if name not in build.globals:
        return None
    program, own = build.globals.place(name)
    storage, type_id = program.data.variables[own]
    return _Typed(program.btf, type_id, len(storage))


def _keys(map_: Map) -> _Typed:
    return _Typed(map_.btf, map_.spec.key_type_id, map_.key_size)


def _values(map_: Map) -> _Typed:
    return _Typed(map_.btf, map_.spec.value_type_id, map_.value_size)


def _each(convert: Converter, data: bytes, size: int) -> bytes:
    return b"".join(convert(data[at : at + size]) for at in range(0, len(data), size))


def _needed(known: dict[str, Any], name: str) -> Any:
    if name not in known:
        raise InputError(f"a map holds {name}, which it does not have")
    return known[name]


def _with(step: Step, **fields: object) -> Step:
    return type(step)(**vars(step) | fields)


def _dropped(kind: str, name: str) -> Step:
    return steps.Note(text=f"the new build has no {kind} {name}, so its saved state is left out")
