"""Reading the file of `--maps`."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from emu.ebpf.api import steps
from emu.ebpf.api.entries import entry_bytes, hex_bytes, name_bytes
from emu.ebpf.api.globals import Globals
from emu.ebpf.api.keyed_views import InnerMapsView, KeyedView, ProgramsView
from emu.ebpf.api.steps import Do
from emu.ebpf.api.view import MapView
from emu.ebpf.maps.kinds import is_dumped
from emu.ebpf.maps.table import MapTable
from emu.ebpf.runtime.values import shallow
from emu.errors import InputError, UsageError, naming, unknown_name
from emu.files import StrPath, read_bytes

MAX_MAPS_FILE_BYTES = 256 << 20

_KERNEL_NAME_LENGTH = 15


def load(
    path: StrPath, maps: Mapping[str, Any], table: MapTable, variables: Globals, do: Do
) -> None:
    text, name = read_bytes(path, MAX_MAPS_FILE_BYTES), os.fspath(path)
    with naming(name):
        try:
            state = shallow(_parsed(text))
        except (ValueError, RecursionError) as error:
            raise InputError(f"not JSON: {_cause(error)}") from None
    try:
        _Loader(name, maps, table, variables, do).load(state)
    except (InputError, UsageError) as error:
        raise InputError(f"{name}: {error}") from None


def _parsed(data: bytes) -> Any:
    """bpftool names an anonymous member "", and without -j writes a bitfield as a bare 0x5."""
    text = re.sub(
        r'": (?<!\\": )(0x[0-9a-f]+)', r'": "\1"', data.decode(json.detect_encoding(data))
    )
    return json.loads(text, object_pairs_hook=_flattened)


def _cause(error: Exception) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return str(error)
    if not (text := error.doc.strip()):
        return "the file is empty"
    if text.startswith("key:"):
        return "give bpftool the flag -j"
    return f"{error}, at {error.doc[error.pos : error.pos + 30]!r}"


def _flattened(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields and name.isidentifier():
            raise InputError(f"{name!r} stands twice in one JSON object")
        fields |= value if not name and isinstance(value, dict) else {name: value}
    return fields


class _Loader:
    def __init__(
        self, path: str, maps: Mapping[str, Any], table: MapTable, variables: Globals, do: Do
    ) -> None:
        self._path, self._maps, self._table = path, maps, table
        self._globals, self._do = variables, do

    def load(self, state: Any) -> None:
        if isinstance(state, dict):
            for name, content in _named(state):
                self._load_named(name, content)
        elif not isinstance(state, list) or not all(isinstance(item, dict) for item in state):
            raise InputError('expected {"MAP": [{"key": ..., "value": ...}]}, or a bpftool dump')
        elif all("elements" in item for item in state):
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
        elif section := self._section(name):
            self._fill_section(section, content)
        else:
            raise InputError(unknown_name("map", name, self._maps))

    def _candidates(self, name: str) -> list[str]:
        """Linux keeps only the start of a long name."""
        if name in self._maps:
            return [name]
        return [full for full in self._maps if full[:_KERNEL_NAME_LENGTH] == name]

    def _section(self, name: str) -> str | None:
        """Of global data, whose map libbpf names after the object and the section."""
        suffix = name[name.find(".") :]
        sections = self._globals.program.data.sections
        return next((s for s in sections if suffix in (s, s[:_KERNEL_NAME_LENGTH])), None)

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
        if not is_dumped(map_) or not entries or not isinstance(entries[0], dict):
            return False
        if ("values" in entries[0]) != map_.kind.per_cpu:
            return False
        try:
            next(self._pairs(self._maps[name], entries[:1]), None)
        except InputError:
            return False
        return True

    def _fill(self, view: MapView[Any], content: Any) -> None:
        if not isinstance(content, list | dict):
            raise InputError(f"map {view.name} needs a list of entries, not {content!r:.40}")
        if isinstance(view, InnerMapsView | ProgramsView):
            self._fill_references(view, content)
        elif isinstance(view, KeyedView):
            view.update(self._pairs(view, content))
        else:
            self._fill_without_keys(view, content)

    def _pairs(self, view: KeyedView, content: Any) -> Iterator[tuple[bytes, bytes]]:
        per_cpu = "percpu" in view.type
        for key, value in self._entries(view, content):
            yield key, entry_bytes(value, view.value_codec, per_cpu)

    def _entries(self, view: KeyedView, content: Any) -> Iterator[tuple[bytes, Any]]:
        if isinstance(content, dict):
            yield from ((name_bytes(key, view.key_codec), value) for key, value in content.items())
            return
        for number, entry in enumerate(content, 1):
            if not isinstance(entry, dict) or "key" not in entry:
                raise InputError(f'entry {number} of map {view.name} needs a "key" and a "value"')
            if (value := _value_of(entry, view.name)) is not None:
                yield entry_bytes(entry["key"], view.key_codec), value

    def _fill_references(self, view: KeyedView, content: Any) -> None:
        for key, value in self._entries(view, content):
            if isinstance(value, int) or (isinstance(value, list) and hex_bytes(value)):
                self._skip(f"the kernel's ids in {view.name}; write names in their place")
            elif isinstance(view, InnerMapsView) and not isinstance(value, str):
                self._fill(view.create(key), value)
            else:
                view[key] = value

    def _fill_without_keys(self, view: MapView[Any], content: Any) -> None:
        from emu.ebpf.api.stream_views import ChannelView, PushView, UserRingView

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
                    setattr(view, "event_type" if option == "type" else option, value)
            return
        assert isinstance(view, PushView)
        if not isinstance(content, list):
            raise InputError(f"map {view.name} has no keys, so it needs a list of values")
        values = [v["value"] if isinstance(v, dict) and [*v] == ["value"] else v for v in content]
        if isinstance(view, UserRingView):
            view.extend(value if (data := hex_bytes(value)) is None else data for value in values)
        else:
            view.extend(entry_bytes(value, view.value_codec) for value in values)

    def _fill_section(self, name: str, content: Any) -> None:
        section = next(each for each in self._globals.program.code.source.data if each.name == name)
        match content:
            case [{"value": dict(named)}] if isinstance(named.get(name), list):
                for variable in named[name]:
                    for global_name, value in variable.items() if type(variable) is dict else ():
                        self._globals[global_name] = value
            case [{"value": value}] if (data := hex_bytes(value)) and len(data) == section.size:
                for global_name, offset, size, _ in section.variables:
                    self._globals[global_name] = data[offset : offset + size]
            case _:
                raise InputError(f"{name} needs one entry, whose value has {section.size} bytes")

    def _skip(self, what: str) -> None:
        self._do(steps.Note(text=f"the maps file: skipped {what}"))


def _named(state: dict[str, Any]) -> list[tuple[str, Any]]:
    if isinstance(state.get("name"), str) and "elements" in state:
        return [(state["name"], state["elements"])]
    return list(state.items())


def _value_of(entry: dict[str, Any], name: str) -> Any:
    """CPU 0's, where there are several; None for a slot that bpftool could not read."""
    match entry:
        case {"value": {"error": str()}}:
            return None
        case {"value": value} if value is not None:
            return value
        case {"values": [{"value": value}, *_]}:
            return value
        case {"inner_map_id": int(value)}:
            return value
    raise InputError(f'an entry of map {name} has a "key" but no "value"')
