"""Maps and BTF's types, as tools see them."""

from collections.abc import Mapping
from typing import Any

from emu.ebpf.maps.base import Map
from emu.ebpf.maps.kinds import completed, kind_of
from emu.errors import UsageError, unknown_name
from emu.instrument.image import Declarations
from emu.instrument.regions import DataType, MapInfo
from emu.instrument.table import inline
from emu.loaders.bpf.specs import BpfObject, MapSpec, Variable
from emu.loaders.btf import values
from emu.loaders.btf.network import annotated
from emu.loaders.btf.reader import Btf, check_nesting
from emu.loaders.btf.types import COMPOSITES, ENUMS, Kind

_NAMED = (*COMPOSITES, *ENUMS, Kind.TYPEDEF, Kind.INT, Kind.FLOAT)


class BtfType(DataType):
    def __init__(self, btf: Btf, type_id: int) -> None:
        super().__init__(btf.size_of(type_id))
        self._btf, self._id, self.name = btf, type_id, btf.type_name(type_id)

    def decode(self, data: bytes) -> Any:
        return values.decode(self._btf, self._id, data)

    def show(self, data: bytes) -> str:
        return inline(annotated(self._btf, self._id, self.decode(data)))

    def field_at(self, offset: int) -> str:
        btf, path, of = self._btf, list[str](), self._btf.resolve(self._id)
        while offset < btf.size_of(of.id):
            check_nesting(len(path))
            if of.kind is Kind.ARRAY:
                index, offset = divmod(offset, btf.size_of(of.target))
                step, inner = f"[{index}]", of.target
            else:
                members = (m for m in btf.members(of.id) if m.offset <= offset)
                member = next(
                    (m for m in members if offset < m.offset + btf.size_of(m.type_id)), None
                )
                if member is None:
                    break
                step, inner, offset = f".{member.name}", member.type_id, offset - member.offset
            path.append(step)
            of = btf.resolve(inner)
        return "".join(path) + super().field_at(offset)


class ObjectDeclarations(Declarations):
    """`maps` are those that the code was linked to; with none, those that it declares."""

    def __init__(self, source: BpfObject, maps: Mapping[str, Map] | None = None) -> None:
        self._btf = btf = source.btf
        if maps is None:
            self.maps = {spec.name: map_info(completed(spec), btf) for spec in source.maps}
        else:
            self.maps = {name: map_info(map_.spec, map_.btf) for name, map_ in maps.items()}

    def find_type(self, name: str) -> DataType:
        keyword, _, bare = name.strip().rpartition(" ")
        bare = bare if keyword in ("struct", "union", "enum") else name
        if self._btf and (found := self._btf.find(bare, *_NAMED)):
            return BtfType(self._btf, found.id)
        known = {each.name for each in self._btf.of_kind(*_NAMED)} if self._btf else set()
        raise UsageError(unknown_name("type", bare, known))


def data_type(btf: Btf | None, type_id: int, size: int) -> DataType:
    fits = btf and type_id and btf.size_of(type_id) == size
    return BtfType(btf, type_id) if btf and fits else DataType(size)


def globals_in(map_: Map) -> list[Variable]:
    """Loaders hand a data section to Linux as an array of one value."""
    if not (btf := map_.btf) or (section := btf[map_.spec.value_type_id]).kind is not Kind.DATASEC:
        return []
    placed = ((btf[member.type_id], member.offset) for member in section.members)
    return [Variable(each.name, at, btf.size_of(each.id), each.target) for each, at in placed]


def map_info(spec: MapSpec, btf: Btf | None) -> MapInfo:
    key = data_type(btf, spec.key_type_id, spec.key_size)
    value = data_type(btf, spec.value_type_id, spec.value_size)
    return MapInfo(spec.name, kind_of(spec).name, spec.max_entries, key, value)
