"""Reading the file of `--maps`."""

import os
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from emu.ebpf.api import steps
from emu.ebpf.api.globals import Globals
from emu.ebpf.api.keyed_views import InnerMapsView, KeyedView, ProgramsView
from emu.ebpf.api.maps.entries import Spelling, hex_bytes
from emu.ebpf.api.maps.syntax import GLOBALS, OTHER_CPUS, Entry, Members, parse, read_text
from emu.ebpf.api.steps import Do
from emu.ebpf.api.view import MapView
from emu.ebpf.maps.base import split
from emu.ebpf.maps.kinds import is_dumped
from emu.ebpf.maps.queues import BloomFilter
from emu.ebpf.maps.table import MapTable
from emu.ebpf.runtime.values import shallow
from emu.errors import InputError, UsageError, unknown_name
from emu.files import StrPath
from emu.loaders.bpf.specs import DataSection

_KERNEL_NAME_LENGTH, _OBJECT_NAME_LENGTH = 15, 8
_AT_ONCE = 1 << 14


def load(
    path: StrPath, maps: Mapping[str, Any], table: MapTable, variables: Globals, do: Do
) -> None:
    texts, name, state = [read_text(path)], os.fspath(path), None
    try:
        state = parse(texts.pop())  # so that the text is freed at once
        _Loader(name, maps, table, variables, do).load(state)
    except (InputError, UsageError, RecursionError) as error:
        try:
            shallow(state)
        except ValueError as nesting:
            raise InputError(f"{name}: {nesting}") from None
        raise InputError(f"{name}: {error}") from None


class _Loader:
    def __init__(
        self, path: str, maps: Mapping[str, Any], table: MapTable, variables: Globals, do: Do
    ) -> None:
        self._path, self._maps, self._table = path, maps, table
        self._globals, self._do, self._spelling = variables, do, Spelling()
        self._inner_maps: dict[str, MapView[Any]] = {}  # by the names that the file gives them

    def load(self, state: Any) -> None:
        if isinstance(state, Mapping):
            if isinstance(state.get("name"), str) and "elements" in state:
                self._spelling.by_hand()
                state = {state["name"]: state["elements"]}
            for name, content in state.items():
                self._load_named(name, content)
            return
        self._spelling.by_hand()
        if not isinstance(state, list) or not all(type(item) in (dict, Entry) for item in state):
            raise InputError('expected {"MAP": [{"key": ..., "value": ...}]}, or a bpftool dump')
        if all("elements" in item for item in state):
            self._load_dumps(state)
        else:
            self._load_named(self._only_map_for(state), state)

    def _load_dumps(self, dumps: list[dict[str, Any]]) -> None:
        """bpftool's of several maps, which may include other programs'."""
        names = [str(dump.get("name")) for dump in dumps]
        ours = [name for name in names if self._candidates(name) or self._section(name)]
        for name, dump in zip(names, dumps, strict=True):
            if name in ours or not ours:
                self._load_named(name, dump["elements"])
            else:
                self._skip(f"{name}, which the object does not have")

    def _load_named(self, name: str, content: Any) -> None:
        matches = self._candidates(name)
        if len(matches) > 1 and isinstance(content, list):
            matches = [match for match in matches if self._fits(match, content)] or matches
        if len(matches) > 1:
            raise InputError(f"{name} may be any of {', '.join(matches)}; write the name in full")
        if matches:
            self._fill(self._maps[matches[0]], content)
        elif name == OTHER_CPUS:
            self._fill_other_cpus(content)
        elif name == GLOBALS:
            self._fill_globals(content)
        elif section := self._section(name):
            self._fill_section(*section, content)
        else:
            raise InputError(unknown_name("map", name, self._maps))

    def _candidates(self, name: str) -> list[str]:
        """Linux keeps only the start of a long name."""
        if name in self._maps:
            return [name]
        return [full for full in self._maps if full[:_KERNEL_NAME_LENGTH] == name]

    def _section(self, name: str) -> tuple[str, DataSection] | None:
        """Of global data, whose map libbpf names after the object and the section."""
        stem, suffix = name.partition(".")[0], name[name.find(".") :]
        found = [
            (label, section)
            for label, program in self._globals.programs.items()
            for section in program.code.source.data
            if suffix in (section.name, section.name[:_KERNEL_NAME_LENGTH])
        ]
        if len(self._globals.programs) > 1 and len(found) > 1:
            found = [
                one for one in found if one[0][:_OBJECT_NAME_LENGTH] == stem[:_OBJECT_NAME_LENGTH]
            ]
        return found[0] if found else None

    def _only_map_for(self, entries: list[dict[str, Any]]) -> str:
        """bpftool's dump of one map does not name it."""
        stem = os.path.basename(self._path).partition(".")[0]
        fitting = [name for name in self._maps if self._fits(name, entries)]
        if stem in self._maps or len(fitting) == 1:
            return stem if stem in self._maps else fitting[0]
        which = f"fits each of {', '.join(fitting)}" if fitting else "fits none of the object's"
        raise InputError(
            f"this dump names no map and {which}; "
            'call the file MAP.json, or wrap its content in {"MAP": ...}'
        )

    def _fits(self, name: str, entries: list[Any]) -> bool:
        map_ = self._table.by_name[name]
        if not is_dumped(map_) or not entries or not isinstance(entries[0], Mapping):
            return False
        if ("values" in entries[0]) != map_.kind.per_cpu:
            return False
        try:
            self._packed(self._maps[name], entries[:1], Spelling())
        except InputError:
            return False
        return True

    def _fill(self, view: MapView[Any], content: Any) -> None:
        if not isinstance(content, list | Mapping):
            raise InputError(f"map {view.name} needs a list of entries, not {content!r:.40}")
        if isinstance(view, InnerMapsView | ProgramsView):
            self._fill_references(view, content)
        elif isinstance(view, KeyedView):
            self._fill_keyed(view, content)
        else:
            self._fill_without_keys(view, content)

    def _fill_keyed(self, view: KeyedView, content: Any) -> None:
        keys, values = self._packed(view, content, self._spelling)
        if not isinstance(content, Entry):  # the map can use its memory
            getattr(content, "pairs", content).clear()
        view.store(keys, values)
        if "lru" in view.type and len(view) < min(
            len(keys) // view.key_codec.size, view.max_entries
        ):
            self._do(
                steps.Note(text=f"the maps file: {view.name} kept {len(view):,} of its entries")
            )

    def _packed(self, view: KeyedView, content: Any, spelling: Spelling) -> tuple[bytes, bytes]:
        keys, values = bytearray(), bytearray()
        pack_keys = spelling.packed if isinstance(content, list) else spelling.packed_names
        for some_keys, some_values in _columns(view.name, content):
            keys += pack_keys(some_keys, view.key_codec)
            values += spelling.packed(some_values, view.value_codec, "percpu" in view.type)
        return bytes(keys), bytes(values)

    def _fill_other_cpus(self, content: Any) -> None:
        for entry in content if isinstance(content, list) else [content]:
            match entry:
                case {"map": str(name), "key": key, "cpu": int(cpu), "value": value} if cpu > 0:
                    view = self._inner_maps[name] if name in self._inner_maps else self._maps[name]
                    if "percpu" in view.type and isinstance(view, KeyedView):
                        key = self._spelling.packed([key], view.key_codec)
                        value = self._spelling.packed([value], view.value_codec)
                        if self._do(
                            steps.UpdateOnCpu(name=view.name, key=key, cpu=cpu, value=value)
                        ):
                            continue
            raise InputError(f"{OTHER_CPUS}: {entry!r:.80} is no value of a per-CPU map's entry")

    def _fill_references(self, view: KeyedView, content: Any) -> None:
        is_list = isinstance(content, list)
        pack_keys = self._spelling.packed if is_list else self._spelling.packed_names
        entries = content if is_list else [{"key": k, "value": v} for k, v in content.items()]
        for number, entry in enumerate(entries, 1):
            key = pack_keys([_key_of(entry, number, view.name)], view.key_codec)
            if entry.get("value", ...) is None:
                if key in view:
                    del view[key]
            elif (value := _value_of(entry, view.name)) is None:
                continue
            elif isinstance(value, str):
                view[key] = self._inner_maps.get(value, value)
            elif isinstance(value, int) or (isinstance(value, list) and hex_bytes(value)):
                self._skip(f"the kernel's ids in {view.name}; write names in their place")
            elif isinstance(view, InnerMapsView):
                if not isinstance(size := entry.get("max_entries"), int | None):
                    raise InputError(f"map {view.name}: max_entries is a number, not {size!r:.40}")
                self._fill(inner := view.create(key, size), value)
                if "name" in entry:
                    self._inner_maps[str(entry["name"])] = inner
            else:
                view[key] = value

    def _fill_globals(self, content: Any) -> None:
        if not isinstance(content, Mapping):
            raise InputError(f'"{GLOBALS}" needs {{"NAME": "HEX"}}, not {content!r:.40}')
        for name, value in content.items():
            if (data := hex_bytes(value)) is None:
                raise InputError(f"global {name} needs its bytes in hex; for a number, use --set")
            if len(data) != (size := len(self._globals.find(name)[0])):
                raise InputError(f"global {name} has {size} bytes, but its hex has {len(data)}")
            self._globals[name] = data

    def _fill_without_keys(self, view: MapView[Any], content: Any) -> None:
        from emu.ebpf.api.stream_views import ChannelView, PushView, UserRingView

        map_ = self._table.by_name[view.name]
        if isinstance(map_, BloomFilter) and isinstance(content, dict) and [*content] == ["bits"]:
            if len(bits := hex_bytes(content["bits"]) or b"") != len(map_.bits):
                raise InputError(f"map {view.name} has {len(map_.bits):,} bytes of bits")
            self._do(steps.SetBits(name=view.name, bits=bits))
            return
        if isinstance(view, ChannelView):
            for option, value in content.items() if isinstance(content, dict) else ():
                if option == "counters":
                    self._fill(view.counters, value)
                elif not isinstance(value, {"type": str, "reader": bool}.get(option, ())):
                    raise InputError(
                        f'map {view.name} takes "type": NAME, "reader": true or false, '
                        f'and "counters", not {option!r}: {value!r:.40}'
                    )
                else:
                    self._spelling.by_hand()
                    setattr(view, "event_type" if option == "type" else option, value)
            return
        assert isinstance(view, PushView)
        if not isinstance(content, list):
            raise InputError(f"map {view.name} has no keys, so it needs a list of values")
        values = [v["value"] if isinstance(v, dict) and [*v] == ["value"] else v for v in content]
        if values and values[0] is content[0]:
            self._spelling.by_hand()
        if isinstance(view, UserRingView):
            view.extend(value if (data := hex_bytes(value)) is None else data for value in values)
        else:
            view.extend(split(self._spelling.packed(values, view.value_codec), map_.value_size))

    def _fill_section(self, label: str, section: DataSection, content: Any) -> None:
        self._spelling.by_hand()
        name = section.name
        match content:
            case [{"value": dict(named)}] if isinstance(named.get(name), list):
                for variable in named[name]:
                    for global_name, value in (
                        variable.items() if isinstance(variable, Mapping) else ()
                    ):
                        self._globals[f"{label}:{global_name}"] = value
            case [{"value": value}] if (data := hex_bytes(value)) and len(data) == section.size:
                for global_name, offset, size, _ in section.variables:
                    self._globals[f"{label}:{global_name}"] = data[offset : offset + size]
            case _:
                raise InputError(f"{name} needs one entry, whose value has {section.size} bytes")

    def _skip(self, what: str) -> None:
        self._do(steps.Note(text=f"the maps file: skipped {what}"))


def _columns(name: str, content: Any) -> Iterator[tuple[list[Any], list[Any]]]:
    """Some keys and their values at a time."""
    if isinstance(content, Mapping):
        pairs = iter(content.pairs if isinstance(content, Members) else content.items())
        while some := list(islice(pairs, _AT_ONCE)):
            yield [key for key, _ in some], [value for _, value in some]
        return
    for start in range(0, len(content), _AT_ONCE):
        some_keys, some_values = [], []
        for number, entry in enumerate(content[start : start + _AT_ONCE], start + 1):
            if type(entry) is Entry and type(value := entry.value) in (str, int, bool):
                key = entry.key
            else:
                key, value = _key_of(entry, number, name), _value_of(entry, name)
            if value is not None:
                some_keys.append(key)
                some_values.append(value)
        yield some_keys, some_values


def _key_of(entry: Any, number: int, name: str) -> Any:
    if type(entry) is Entry:
        return entry.key
    if type(entry) is not dict or "key" not in entry:
        raise InputError(f'entry {number} of map {name} needs a "key" and a "value"')
    return entry["key"]


def _value_of(entry: Any, name: str) -> Any:
    """CPU 0's, where there are several; None for a slot that bpftool could not read."""
    match {"value": entry.value} if type(entry) is Entry else entry:
        case {"value": {"error": str()}}:
            return None
        case {"value": value} if value is not None:
            return value
        case {"values": [{"value": value}, *_]}:
            return value
        case {"inner_map_id": int(value)}:
            return value
    raise InputError(f'an entry of map {name} has a "key" but no "value"')
