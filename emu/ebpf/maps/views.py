"""`session.maps`."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from emu.ebpf.maps import keyed_views
from emu.ebpf.maps.base import KeyedMap, Map
from emu.ebpf.maps.references import MapOfMaps, ProgramArray
from emu.ebpf.maps.view import MapView, Missing
from emu.errors import UsageError, unknown_name
from emu.files import StrPath, open_output

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine

MAX_SHOWN_GLOBAL_BYTES = 1 << 20  # a few bytes of an object can declare gigabytes of zeros


class Maps(Mapping[str, Any]):
    """An object's maps by name. Each is a view of the kind that suits its type."""

    def __init__(self, machine: BpfMachine) -> None:
        self._machine, self._table = machine, machine.map_table
        self._views: dict[str, MapView] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._views:
            if name not in self._table.by_name:
                raise Missing(unknown_name("map", name, self))
            self._views[name] = _view_of(self._table.by_name[name])
        return self._views[name]

    def __contains__(self, name: object) -> bool:
        return name in self._table.by_name

    def __iter__(self) -> Iterator[str]:
        return (map_.name for map_ in self._table.declared)

    def __len__(self) -> int:
        return len(self._table.declared)

    def __repr__(self) -> str:
        return f"<maps {', '.join(self)}>"

    def load(self, path: StrPath) -> None:
        """Add the entries of a JSON file: emu's own, bpftool's, or one with typed values."""
        from emu.ebpf.maps.state_file import load

        load(self._machine, path)

    def save(self, path: StrPath) -> None:
        """Write the hash, array, LRU and LPM maps, with keys and values in hex."""
        dumps = {
            map_.name: [{"key": k.hex(), "value": v.hex()} for k, v in sorted(map_.entries())]
            for map_ in self._table.declared
            if isinstance(map_, KeyedMap) and map_.kind.is_dumped and "." not in map_.name
        }
        with open_output(path) as file:
            file.write(json.dumps(dumps))

    def shown(self) -> dict[str, Any]:
        """Maps and globals by field name, for a report."""
        modelled = (name for name, map_ in self._table.by_name.items() if map_.kind.model)
        maps = {name: data for name in modelled if (data := self[name].as_data()) is not None}
        return {"maps": maps, "globals": dict(self._shown_globals())}

    def _shown_globals(self) -> Iterator[tuple[str, Any]]:
        btf, room = self._machine.program.source.btf, MAX_SHOWN_GLOBAL_BYTES
        for name, (storage, type_id) in self._machine.data.variables.items():
            if "____fmt" in name:  # bpf_printk's own
                continue
            size = max(len(storage), btf.size_of(type_id) if btf and type_id else 0)
            if size > room:
                yield name, f"({size:,} bytes, too many to show)"
            else:
                room -= size
                yield name, self._machine.globals[name]


def _view_of(map_: Map) -> MapView:
    if isinstance(map_, ProgramArray):
        return keyed_views.ProgramsView(map_)
    if isinstance(map_, MapOfMaps):
        return keyed_views.InnerMapsView(map_)
    if isinstance(map_, KeyedMap):
        return keyed_views.KeyedView(map_)
    if not map_.kind.model:
        raise UsageError(f"map {map_.name} is of type {map_.kind.name}, which has no model")
    from emu.ebpf.maps.stream_views import view_of

    return view_of(map_)
