"""`session.maps`."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from emu.ebpf.api import keyed_views
from emu.ebpf.api.globals import Globals
from emu.ebpf.api.steps import Do
from emu.ebpf.api.view import MapView
from emu.ebpf.maps.base import KeyedMap, Map
from emu.ebpf.maps.kinds import is_dumped
from emu.ebpf.maps.references import MapOfMaps, ProgramArray
from emu.ebpf.maps.table import MapTable
from emu.ebpf.runtime.programs import Programs
from emu.ebpf.runtime.values import Missing
from emu.errors import UsageError, unknown_name
from emu.files import StrPath, open_output
from emu.loaders.bpf.specs import Function

MAX_SHOWN_GLOBAL_BYTES = 1 << 20  # a few bytes of an object can declare gigabytes of zeros


class Maps(Mapping[str, Any]):
    """An object's maps by name. Each is a view of the kind that suits its type."""

    def __init__(
        self,
        table: MapTable,
        programs: Programs,
        find: Callable[[str], Function],
        variables: Globals,
        do: Do,
    ) -> None:
        self._table, self._programs, self._find = table, programs, find
        self._globals, self._do = variables, do
        self._views: dict[Map, MapView[Any]] = {}

    def __getitem__(self, name: str) -> Any:
        if (map_ := self._table.by_name.get(name)) is None:
            raise Missing(unknown_name("map", name, self))
        if map_ not in self._views:
            self._views[map_] = self._view_of(map_)
        return self._views[map_]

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
        from emu.ebpf.api.state_file import load

        load(path, self, self._table, self._globals, self._do)

    def save(self, path: StrPath) -> None:
        """Write the hash, array, LRU and LPM maps, with keys and values in hex."""
        dumps = {
            map_.name: [{"key": k.hex(), "value": v.hex()} for k, v in sorted(map_.entries())]
            for map_ in self._table.declared
            if isinstance(map_, KeyedMap) and is_dumped(map_) and "." not in map_.name
        }
        with open_output(path) as file:
            file.write(json.dumps(dumps))

    def shown(self) -> dict[str, Any]:
        """Maps and globals by field name, for a report."""
        modelled = (name for name, map_ in self._table.by_name.items() if map_.kind.model)
        maps = {name: data for name in modelled if (data := self[name].as_data()) is not None}
        return {"maps": maps, "globals": dict(self._shown_globals())}

    def _shown_globals(self) -> Iterator[tuple[str, Any]]:
        btf, room = self._globals.program.btf, MAX_SHOWN_GLOBAL_BYTES
        for name, (storage, type_id) in self._globals.program.data.variables.items():
            if "____fmt" in name:  # bpf_printk's own
                continue
            size = max(len(storage), btf.size_of(type_id) if btf and type_id else 0)
            if size > room:
                yield name, f"({size:,} bytes, too many to show)"
            else:
                room -= size
                yield name, self._globals.shown(name)

    def _view_of(self, map_: Map) -> MapView[Any]:
        if isinstance(map_, ProgramArray):
            return keyed_views.ProgramsView(map_, self._do, self._programs, self._find)
        if isinstance(map_, MapOfMaps):
            return keyed_views.InnerMapsView(map_, self._do, self._table, self)
        if isinstance(map_, KeyedMap):
            return keyed_views.KeyedView(map_, self._do)
        from emu.ebpf.api.stream_views import VIEWS

        if type(map_) not in VIEWS:
            raise UsageError(f"map {map_.name} is of type {map_.kind.name}, which has no model")
        return VIEWS[type(map_)](map_, self._do)
