"""A guest's data in its own terms: types, maps, and what an address belongs to."""

from typing import Any, Literal, NamedTuple

from emu.instrument.table import inline

_INTEGER_SIZES = (1, 2, 4, 8)


class DataType:
    """How to read `size` bytes. This base serves where the guest declares no type."""

    name = ""  # as C spells it

    def __init__(self, size: int) -> None:
        self.size = size

    def decode(self, data: bytes) -> Any:
        """Plain data: a struct is a dict. With no type, an integer or else the bytes."""
        return int.from_bytes(data, "little") if len(data) in _INTEGER_SIZES else bytes(data)

    def show(self, data: bytes) -> str:
        """One line, with addresses and ports beside the numbers that are in network order."""
        return inline(self.decode(data))

    def field_at(self, offset: int) -> str:
        """What leads to a byte of it: `.port`, `[3].low`, `+2`, or nothing for its start."""
        return f"{offset:+}" if offset else ""

    def __repr__(self) -> str:
        return f"<DataType {self.name or 'bytes'}, {self.size} bytes>"


class MapInfo(NamedTuple):
    name: str
    type: str  # "hash", "prog_array" and so on
    max_entries: int
    key: DataType
    value: DataType


class Region(NamedTuple):
    """The object that an address lies in. A stack's `offset` counts from its top, downwards."""

    kind: Literal["packet", "stack", "context", "map", "value", "global", "heap", "file", "other"]
    name: str
    offset: int
    type: DataType | None = None  # of a map's value or a global
    map: MapInfo | None = None
    key: bytes | None = None  # None once the value has left its map

    @property
    def label(self) -> str:
        """The whole object: `counters[2]`."""
        if self.kind == "value" and self.map:
            return f"{self.name}[{'?' if self.key is None else self.map.key.show(self.key)}]"
        return self.name

    def __str__(self) -> str:
        return self.label + (self.type or DataType(0)).field_at(self.offset)
