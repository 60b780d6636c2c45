"""`session.maps`."""

from collections.abc import Iterator, Mapping
from typing import Any

from emu.ebpf.api import keyed_views
from emu.ebpf.api.globals import Globals
from emu.ebpf.api.objects import Objects
from emu.ebpf.api.steps import Do
from emu.ebpf.api.view import MapView
from emu.ebpf.maps.base import KeyedMap, Map
from emu.ebpf.maps.references import MapOfMaps, ProgramArray
from emu.ebpf.maps.table import MapTable
from emu.ebpf.runtime.values import Missing
from emu.errors import UsageError, unknown_name
from emu.files import StrPath, open_output


class Maps(Mapping[str, Any]):
    """An object's maps by name. Each is a view of the kind that suits its type."""

    def __init__(
        self, table: MapTable, objects: Objects, variables: Globals, do: Do, is_recorded: bool
    ) -> None:
        self._table, self._objects, self._globals = table, objects, variables
        self._do, self._is_recorded = do, is_recorded
        self._views: dict[Map, MapView[Any]] = {}

    def __getitem__(self, name: str) -> Any:
        if (map_ := self._table.by_name.get(name)) is None:
            if (listed := self._objects.map_names.get(name)) is None:
                raise Missing(unknown_name("map", name, self))
            map_ = self._table.by_name[listed]
        if map_ not in self._views:
            self._views[map_] = self._view_of(map_)
        return self._views[map_]

    def __contains__(self, name: object) -> bool:
        return name in self._table.by_name or self._objects.map_names.get(str(name)) is not None

    def __iter__(self) -> Iterator[str]:
        return (map_.name for map_ in self._table.declared)

    def __len__(self) -> int:
        return len(self._table.declared)

    def __repr__(self) -> str:
        return f"<maps {', '.join(self)}>"

    def load(self, path: StrPath) -> None:
        """Add the entries of a JSON file: emu's own, bpftool's, or one with typed values."""
        from emu.ebpf.api.maps.reader import load

        load(path, self, self._table, self._globals, self._do)

    def save(self, path: StrPath) -> None:
        """Write all that `load` needs to bring a new session to this state."""
        from emu.ebpf.api.maps.writer import Writer

        with open_output(path) as file:
            Writer(file, self._table, self._objects, self._globals, self._do).write()

    def shown(self) -> dict[str, Any]:
        """Maps and globals by field name, for a report."""
        every = self._table.by_name.items()
        modelled = (name for name, map_ in every if map_.kind.model and map_.kind.name != "arena")
        maps = {name: data for name in modelled if (data := self[name].as_data()) is not None}
        return {"maps": maps, "globals": dict(self._globals.shown())}

    def _view_of(self, map_: Map) -> MapView[Any]:
        if isinstance(map_, ProgramArray):
            return keyed_views.ProgramsView(map_, self._do, self._objects)
        if isinstance(map_, MapOfMaps):
            return keyed_views.InnerMapsView(map_, self._do, self._table, self)
        if isinstance(map_, KeyedMap):
            return keyed_views.KeyedView(map_, self._do, is_recorded=self._is_recorded)
        from emu.ebpf.api.stream_views import VIEWS

        if type(map_) not in VIEWS:
            why = "only programs can read" if map_.kind.model else "has no model"
            raise UsageError(f"map {map_.name} is of type {map_.kind.name}, which {why}")
        return VIEWS[type(map_)](map_, self._do)
