"""An ELF object from LLVM, as one block of bytes that runs at the start of any page."""

from struct import iter_unpack

import llvmlite.binding as llvm

from emu.errors import Error

_X86_64, _AARCH64, _FUNCTION, _LOCAL = 62, 183, 2, 0

# Each outside symbol gets a jump through a word, and then that word.
_JUMPS = {_X86_64: "ff2502000000cccc", _AARCH64: "5000005800021fd6"}
_THROUGH_WORD = {9, 41, 42, 311, 312}  # x86-64's GOTPCREL, AArch64's GOT page and offset
_RELATIVE = {2, 4, 9, 41, 42, 261}
_PAGE, _BRANCH = {275, 311}, {282, 283}
_IN_PAGE = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4, 312: 3}  # and the shift of each


def link(data: bytes) -> tuple[bytes, dict[str, int], dict[str, int]]:
    with llvm.ObjectFileRef.from_data(data) as file:
        sections = [(s.name() or b"", s.data() or b"") for s in file.sections()]
    image, starts, named = bytearray(), {}, dict(sections)
    for number, (name, content) in enumerate(sections):
        if name.startswith((b".text", b".rodata")):
            image += bytes(-len(image) % 64)
            starts[number] = len(image)
            image += content
    names = named[b".strtab"]
    symbols = [
        (names[name : names.index(0, name)].decode(), info, section, value)
        for name, info, section, value in iter_unpack("<IBxHQ8x", named[b".symtab"])
    ]
    jump, words = bytes.fromhex(_JUMPS[data[18]]), dict[str, int]()
    for number, start in starts.items():
        relocations = named.get(b".rela" + sections[number][0], b"")
        for offset, kind, index, addend in iter_unpack("<QIIq", relocations):
            symbol, _, section, value = symbols[index]
            if not section and symbol not in words:
                image += bytes(-len(image) % 16) + jump + bytes(8)
                words[symbol] = len(image) - 8
            target = (
                starts[section] + value
                if section
                else words[symbol] - 8 * (kind not in _THROUGH_WORD)
            )
            at = start + offset
            new = _patched(int.from_bytes(image[at : at + 4], "little"), kind, target + addend, at)
            image[at : at + 4] = (new & 0xFFFFFFFF).to_bytes(4, "little")
    exports = {
        symbol: starts[section] + value
        for symbol, info, section, value in symbols
        if section and info & 15 == _FUNCTION and info >> 4 != _LOCAL
    }
    return bytes(image), exports, words


def _patched(old: int, kind: int, target: int, at: int) -> int:
    if kind in _RELATIVE:
        return target - at
    if kind in _BRANCH:
        return old | target - at >> 2 & 0x3FFFFFF
    if kind in _PAGE:
        pages = (target >> 12) - (at >> 12)
        return old | (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
    if kind in _IN_PAGE:
        return old | (target & 0xFFF) >> _IN_PAGE[kind] << 10
    raise Error(f"compiled code needs a relocation of type {kind}, which emu cannot apply")
