"""The description of an eBPF object. It is the same on every machine."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from emu.loaders.btf.reader import Btf
    from emu.loaders.core.relocations import CoreRelocation

PAGE, ARENA_MAP = 4096, 33
ARENA_SECTIONS = (".addr_space.1", ".arena.1")  # hold the globals that live in an arena
JUMP_TABLES = ".jumptables"  # the data section that `gotox` takes its targets from


class Referent(Enum):
    MAP = auto()
    DATA = auto()
    FUNCTION = auto()
    EXTERN = auto()  # a kfunc, ksym or kconfig value


class Reference(NamedTuple):
    """What a relocation points at, with symbol value and addend already summed.

    `name` is the map's, data section's, function's or extern's. `offset` is the distance into the
    data section or extern, or the function's pc. `symbol` is the best name for a listing.
    """

    referent: Referent
    name: str
    offset: int = 0
    symbol: str = ""


class CodeSection(NamedTuple):
    """Executable sections are laid end to end in file order, from pc 0."""

    name: str
    pc: int
    data: bytes


class Function(NamedTuple):
    """Together they cover every code section, in pc order, with unique names and no overlap."""

    name: str
    section: str
    pc: int
    size: int
    is_program: bool  # an entry point rather than a subprogram
    type_id: int = 0  # its BTF FUNC, or 0


class Variable(NamedTuple):
    name: str
    offset: int
    size: int
    type_id: int = 0  # of its value, or 0


class DataSection(NamedTuple):
    name: str
    size: int
    data: bytes  # zeros follow up to `size`
    writable: bool
    variables: Sequence[Variable] = ()
    pointers: Sequence[tuple[int, Reference]] = ()  # 64-bit slots to relocate, by offset


class MapSpec(NamedTuple):
    name: str
    type: int
    key_size: int
    value_size: int
    max_entries: int
    flags: int = 0
    extra: int = 0
    key_type_id: int = 0
    value_type_id: int = 0
    inner: MapSpec | None = None  # the template of a map of maps
    initial: Sequence[tuple[int, Reference]] = ()  # slots that hold a map or a program
    is_pinned: bool = False  # by its name, so that other objects find it


class Extern(NamedTuple):
    name: str
    section: str  # ".ksyms", ".kconfig", or "" where BTF does not say
    is_function: bool
    weak: bool
    size: int = 0
    type_id: int = 0  # its BTF FUNC, the type of its value, or 0


class Line(NamedTuple):
    """Holds from `pc` to the next Line or the function's end. Line 0 is code with no source."""

    pc: int
    file: str
    line: int
    column: int
    text: str


class BpfObject(NamedTuple):
    little_endian: bool
    code: Sequence[CodeSection]
    functions: Sequence[Function]
    references: Mapping[int, Reference]  # by the pc of a wide load or call
    data: Sequence[DataSection] = ()
    maps: Sequence[MapSpec] = ()
    externs: Sequence[Extern] = ()
    lines: Sequence[Line] = ()  # in pc order
    core_relocations: Sequence[CoreRelocation] = ()
    btf: Btf | None = None
    license: str = ""
    sections: Sequence[tuple[str, str, int]] = ()  # name, kind and size of every ELF section
