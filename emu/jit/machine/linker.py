"""An ELF object from LLVM, as one block of bytes that runs at the start of any page."""

from emu.errors import Error
from emu.loaders.elf.reader import Elf

_ALLOCATED, _UNDEFINED, _FUNCTION = 2, 0, 2

# Each outside symbol gets a jump through a word, and then that word.
_JUMPS = {"X86_64": "ff2502000000cccc", "AARCH64": "5000005800021fd6"}
_THROUGH_WORD = {9, 41, 42, 311, 312}  # x86-64's GOTPCREL, AArch64's GOT page and offset
_RELATIVE = {2, 4, 9, 41, 42, 261}
_PAGE, _BRANCH = {275, 311}, {282, 283}
_IN_PAGE = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4, 312: 3}  # and the shift of each


def link(data: bytes) -> tuple[bytes, dict[str, int], dict[str, int]]:
    elf, image, starts = Elf(data), bytearray(), {}
    kept = [s for s in elf.sections if s.flags & _ALLOCATED and s.name != ".eh_frame"]
    for section in kept:
        image += bytes(-len(image) % 64)
        starts[section.number] = len(image)
        image += section.data
    symbols, words = elf.read_symbols(), {}
    for section in kept:
        for offset, kind, number, addend in elf.relocations(section):
            symbol = symbols[number]
            if symbol.section != _UNDEFINED:
                target = starts[symbol.section] + symbol.value
            else:
                if symbol.name not in words:
                    image += bytes(-len(image) % 16) + bytes.fromhex(_JUMPS[elf.machine]) + bytes(8)
                    words[symbol.name] = len(image) - 8
                target = words[symbol.name] - 8 * (kind not in _THROUGH_WORD)
            at = starts[section.number] + offset
            old = int.from_bytes(image[at : at + 4], "little")
            new = _patched(old, kind, target + (addend or 0), at)
            image[at : at + 4] = (new & 0xFFFFFFFF).to_bytes(4, "little")
    functions = (s for s in symbols if s.kind == _FUNCTION and s.section != _UNDEFINED)
    return (
        bytes(image),
        {s.name: starts[s.section] + s.value for s in functions if s.binding},
        words,
    )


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
