"""Dividing a program's code into functions, with or without symbols."""

import re
import struct
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from emu.errors import InputError
from emu.loaders.dwarf.frames import frame_ranges
from emu.loaders.elf.executable import EXECUTE, Executable
from emu.loaders.elf.mangling import demangle, without_parameters
from emu.loaders.elf.reader import FUNCTION, INDIRECT_FUNCTION, LOCAL, NO_TYPE, Elf, Section, Symbol

_STUB_SECTIONS = (".plt", ".plt.sec", ".plt.got", ".iplt")
_FUNCTIONS = (FUNCTION, INDIRECT_FUNCTION)
_LONGEST_PADDING = 64
# `endbr64; bnd jmp [rip+N]`, with the first two optional.
_X86_STUB = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?\xf2?\xff\x25(....)", re.DOTALL)
_X86_PADDING = re.compile(
    rb"(?:[\x66\x2e]{0,8}(?:\x90|\x0f\x1f(?:\0|\x40\0|\x44\0\0|\x80\0{4}|\x84\0{5}))|[\0\xcc])*"
)
_AARCH64_PADDING = re.compile(rb"(?:\x1f\x20\x03\xd5|\0{4})*")
# `lea reg, [rip+N]`, or `mov reg, N` in a program that does not move.
_X86_ADDRESS = re.compile(
    rb"(?=[\x48\x4c]\x8d[\x05\x0d\x15\x35\x3d](....)|[\xb8-\xba](....))", re.DOTALL
)
_BTI_C = 0xD503245F


class Function(NamedTuple):
    name: str
    address: int
    size: int
    aliases: tuple[str, ...]
    is_indirect: bool  # an IFUNC: this code chooses the implementation and returns its address
    implementations: tuple[int, ...] = ()  # the addresses that it may return


def code_areas(file: Executable) -> list[tuple[str, int, int]]:
    """The name, address and size of each stretch of code, in order and without overlap."""
    areas, end = [], 0
    segments = [segment for segment in file.loads if segment.flags & EXECUTE]
    for section in sorted((s for s in file.sections if s.is_code), key=lambda s: s.address):
        if section.address >= end and any(
            0 <= section.address - s.address <= s.file_size - section.size for s in segments
        ):
            areas.append((section.name, section.address, section.size))
            end = section.address + section.size
    return areas or [("code", segment.address, segment.file_size) for segment in segments]


def find_functions(file: Executable, debug_file: Elf | None = None) -> list[Function]:
    """Functions that cover all of `code_areas`. Padding goes with the function before it."""
    symbols, sizes = _function_symbols(file, debug_file or file)
    indirect = {s.value for own in symbols.values() for s in own if s.kind == INDIRECT_FUNCTION}
    names = {address: _names(found) for address, found in symbols.items()}
    if frames := file.section_named(".eh_frame"):
        for address, size in frame_ranges(bytes(frames.data), frames.address):
            sizes.setdefault(address, size)
    for address, name in _stubs(file, names):
        names.setdefault(address, (name,))
        sizes[address] = 0
    if file.entry not in names:
        names[file.entry] = ("_start",)
        sizes.setdefault(file.entry, 0)

    functions, known = [], sorted(sizes)
    for area, start, size in code_areas(file):
        end = start + size
        if start not in sizes and area != ".text":
            names[start] = (area,)
        starts = sorted({start, *known[bisect_left(known, start) : bisect_left(known, end)]})
        starts = sorted({*starts, *_gaps(file, [*starts, end], sizes)})
        for address, following in zip(starts, [*starts[1:], end], strict=True):
            if (size := following - address) > 0:
                own = _readable(names.get(address) or (f"sub_{address:x}",))
                functions.append(Function(own[0], address, size, own[1:], address in indirect))
    return _with_implementations(file, functions)


def _readable(symbols: tuple[str, ...]) -> tuple[str, ...]:
    """A mangled function goes by its name in the source, then by its symbol."""
    if (name := demangle(symbols[0])) == symbols[0]:
        return symbols
    return tuple(dict.fromkeys((name, without_parameters(name), *symbols)))


def _with_implementations(file: Executable, functions: list[Function]) -> list[Function]:
    """Link each IFUNC to the functions whose addresses it takes, and name those with no symbol."""
    found = {function.address: function for function in functions}
    taken = _x86_addresses if file.isa == "x86-64" else _aarch64_addresses
    resolvers = [function for function in functions if function.is_indirect]
    for name, address, size, *_ in sorted(resolvers, key=lambda f: (f.name[:1] == "_", f.name)):
        choices = sorted({at for at in taken(file.read(address, size), address) if at in found})
        found[address] = found[address]._replace(implementations=tuple(choices))
        for at in choices:
            if (unnamed := found[at].name) == f"sub_{at:x}":
                found[at] = found[at]._replace(name=f"{name}_{at:x}", aliases=(unnamed,))
    return list(found.values())


def _x86_addresses(code: bytes, address: int) -> Iterator[int]:
    for found in _X86_ADDRESS.finditer(code):
        number = int.from_bytes(found[1] or found[2], "little", signed=True)
        yield number + (address + found.end(1) if found[1] else 0)


def _aarch64_addresses(code: bytes, address: int) -> Iterator[int]:
    """What `adrp` and a later `add` to its register make."""
    pages: dict[int, int] = {}
    for at, word in enumerate(struct.unpack_from(f"<{len(code) // 4}I", code)):
        if word & 0x9F000000 == 0x90000000:
            pages[word & 31] = _page(word, address + 4 * at)
        elif word & 0xFFC00000 == 0x91000000 and word >> 5 & 31 in pages:
            yield pages[word >> 5 & 31] + (word >> 10 & 0xFFF)


def _page(adrp: int, address: int) -> int:
    pages = ((adrp >> 3 & 0x1FFFFC | adrp >> 29 & 3) ^ 1 << 20) - (1 << 20)
    return (address >> 12) + pages << 12


def _function_symbols(
    file: Executable, debug_file: Elf
) -> tuple[dict[int, list[Symbol]], dict[int, int]]:
    symbols: dict[int, list[Symbol]] = defaultdict(list)
    sizes: dict[int, int] = {}
    table = file.symbols
    if not table:
        with suppress(InputError):
            table = debug_file.read_symbols()
    for symbol in (*table, *file.dynamic_symbols):
        name, kind, binding, section, address, size = symbol
        exported_label = kind == NO_TYPE and binding != LOCAL  # as assembly has
        if (exported_label or kind in _FUNCTIONS) and section and name:
            symbols[address].append(symbol)
            if size >= sizes.get(address, 0):
                sizes[address] = size
    return symbols, sizes


def _names(symbols: list[Symbol]) -> tuple[str, ...]:
    """The best known name first: `malloc` before `__libc_malloc`."""

    if len(symbols) == 1:
        return (symbols[0].name.partition("@")[0],)

    def obscurity(symbol: Symbol) -> tuple[object, ...]:
        hidden = len(symbol.name) - len(symbol.name.lstrip("_"))
        is_local = symbol.binding == LOCAL
        return symbol.kind == NO_TYPE, hidden, is_local, len(symbol.name), symbol.name

    return tuple(dict.fromkeys(s.name.partition("@")[0] for s in sorted(symbols, key=obscurity)))


def _gaps(file: Executable, bounds: list[int], sizes: dict[int, int]) -> Iterator[int]:
    """Where code starts that lies between the end of one known function and the next."""
    padding = _X86_PADDING if file.isa == "x86-64" else _AARCH64_PADDING
    for at in range(len(bounds) - 1):
        start, room = bounds[at], bounds[at + 1] - bounds[at]
        if 0 < (size := sizes.get(start, 0)) < room:
            found = padding.match(file.read(start + size, min(room - size, _LONGEST_PADDING)))
            assert found
            if size + found.end() < room:
                yield start + size + found.end()


def _stubs(file: Executable, names: dict[int, tuple[str, ...]]) -> Iterator[tuple[int, str]]:
    """The linkage table's entries, named after the function whose address each one loads."""
    imports, slots = file.dynamic_symbols, {}
    for slot, number, addend in file.dynamic_relocations():
        if 0 < number < len(imports):
            slots[slot] = imports[number].name
        elif addend in names:  # an IFUNC of this file
            slots[slot] = names[addend][0]
    find = _x86_stubs if file.isa == "x86-64" else _aarch64_stubs
    for section in file.sections:
        if section.name in _STUB_SECTIONS and section.is_code:
            for address, slot in find(section, bytes(section.data)):
                if slot in slots:
                    yield address, f"{slots[slot]}@plt"


def _x86_stubs(section: Section, code: bytes) -> Iterator[tuple[int, int]]:
    for at in range(0, len(code), 8):
        if found := _X86_STUB.match(code, at):
            distance = int.from_bytes(found[1], "little", signed=True)
            yield section.address + at, section.address + found.end() + distance


def _aarch64_stubs(section: Section, code: bytes) -> Iterator[tuple[int, int]]:
    words = struct.unpack_from(f"<{len(code) // 4}I", code)
    for at in range(len(words) - 1):
        adrp, load, address = words[at], words[at + 1], section.address + 4 * at
        if adrp & 0x9F00001F == 0x90000010 and load & 0xFFC003FF == 0xF9400211:  # x16, then x17
            slot = _page(adrp, address) + (load >> 10 & 0xFFF) * 8
            yield address - 4 * (at > 0 and words[at - 1] == _BTI_C), slot
