"""The one way to make native code: typed Python that runs as it is, or compiled.

These names are safe, and are for tools too. Those in `language.raw` take host addresses.
"""

from emu.jit.language.kinds import Array, CompileError, i8, i16, i32, i64, u8, u16, u32, u64
from emu.jit.language.marks import compiled, virtual
from emu.jit.language.records import Record
from emu.jit.language.views import array, find, grown, load, store
from emu.jit.units import native, when_hot

__all__ = [
    "Array",
    "CompileError",
    "Record",
    "array",
    "compiled",
    "find",
    "grown",
    "i8",
    "i16",
    "i32",
    "i64",
    "load",
    "native",
    "store",
    "u8",
    "u16",
    "u32",
    "u64",
    "virtual",
    "when_hot",
]
