"""Turning hooks_*.ll into machine code.

Loading LLVM takes longer than running a short program, so the code is kept with the bytecode.
"""

import ctypes
import marshal
import mmap
import os
import re
import zlib
from contextlib import suppress
from functools import cache
from importlib.util import cache_from_source

from emu.errors import Error
from emu.files import open_output
from emu.native.arch import cpu, isa
from emu.native.engine.hooks import layout

Code = tuple[bytes, dict[str, int]]  # and where each function starts in it

_PARTS = ("base", "blocks", "calls", "programs")


def hook_address(name: str) -> int:
    memory, offsets = _loaded()
    return layout.address_of(memory) + offsets[name]


def machine_code() -> Code:
    return _cached(_source())


@cache
def _loaded() -> tuple[mmap.mmap, dict[str, int]]:
    code, offsets = machine_code()
    memory = mmap.mmap(-1, len(code), mmap.MAP_PRIVATE)
    memory.write(code)
    start, size = ctypes.c_void_p(layout.address_of(memory)), ctypes.c_size_t(len(code))
    if ctypes.CDLL(None).mprotect(start, size, mmap.PROT_READ | mmap.PROT_EXEC):
        raise Error("this system does not let emu make memory executable")
    return memory, offsets


def _source() -> str:
    source = ""
    for part in _PARTS:
        with open(os.path.join(os.path.dirname(__file__), f"hooks_{part}.ll"), "rb") as file:
            source += file.read().decode()
    return source


def _cached(source: str) -> Code:
    """The file starts with a checksum of its contents and of all that they were made from.

    Whoever can write there can already replace emu's bytecode, so it needs no more trust.
    """
    path = os.path.join(os.path.dirname(cache_from_source(__file__)), f"hooks.{os.uname()[4]}.code")
    recipe = zlib.crc32(f"{source}{_offsets()}{_constants()}".encode())
    with suppress(OSError), open(path, "rb") as file:
        checksum, saved = file.read(4), file.read()
        if checksum == zlib.crc32(saved, recipe).to_bytes(4):
            code: Code = marshal.loads(saved)
            return code
    code = _compile(source)
    with suppress(OSError, Error):  # an installation may be read-only
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open_output(path, "wb") as file:
            saved = marshal.dumps(code)
            file.write(zlib.crc32(saved, recipe).to_bytes(4) + saved)
    return code


def _compile(source: str) -> Code:
    from emu.jit.backend import compile_object
    from emu.loaders.elf.reader import FUNCTION, Elf

    compiled = Elf(compile_object(_expand(source)))
    text = compiled.section_named(".text")
    assert text and not any(compiled.relocations(text)), "the hooks must need no relocation"
    functions = [symbol for symbol in compiled.read_symbols() if symbol.kind == FUNCTION]
    return bytes(text.data), {function.name: function.value for function in functions}


def _expand(source: str) -> str:
    lines, offsets, constants = [], _offsets(), _constants()
    for number, line in enumerate(source.splitlines()):
        line = re.sub(r"\$(\w+)", lambda found: str(constants[found[1]]), line.partition(";")[0])
        for base, field in re.findall(r"%(\w+)->(\w+)", line):
            name, index = f"%{base}.{field}.{number}", offsets.get(field, field)
            lines.append(f"{name} = getelementptr i64, ptr %{base}, i64 {index}")
            line = line.replace(f"%{base}->{field}", name, 1)
        lines.append(line)
    return "\n".join(lines)


def _offsets() -> dict[str, int]:
    records = (layout.STATE_FIELDS, layout.BLOCK_FIELDS, layout.FRAME_FIELDS)
    return {name: index for fields in records for index, name in enumerate(fields)}


def _constants() -> dict[str, int]:
    return {
        **{
            k: v
            for m in (cpu, isa, layout)
            for k, v in vars(m).items()
            if k.isupper() and isinstance(v, int)
        },
        **{name: code for code, name in enumerate(layout.OPERATIONS)},
        "FRAME_WORDS": len(layout.FRAME_FIELDS),
    }
