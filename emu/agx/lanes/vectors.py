"""Values in LLVM assembly that behave as NumPy's arrays do."""

from __future__ import annotations

import struct
from collections.abc import Callable

import numpy

from emu.agx.lanes.emitter import BOOL, U32, U64, Type
from emu.agx.lanes.state import LANES
from emu.jit.machine.ir import Function

# For unsigned, signed and floating operands.
_ARITHMETIC = {
    "add": ("add", "add", "fadd"),
    "sub": ("sub", "sub", "fsub"),
    "mul": ("mul", "mul", "fmul"),
    "truediv": ("", "", "fdiv"),
    "and": ("and", "and", ""),
    "or": ("or", "or", ""),
    "xor": ("xor", "xor", ""),
    "lshift": ("shl", "shl", ""),
    "rshift": ("lshr", "ashr", ""),
}
_COMPARISONS = {
    "eq": ("icmp eq", "icmp eq", "fcmp oeq"),
    "ne": ("icmp ne", "icmp ne", "fcmp une"),
    **{way: (f"icmp u{way}", f"icmp s{way}", f"fcmp o{way}") for way in ("lt", "le", "gt", "ge")},
}
_COLUMN = {"b": 0, "u": 0, "i": 1, "f": 2}


def type_text(kind: Type, count: int) -> str:
    """A count of 0 is a scalar."""
    if kind.kind == "f":
        element = "float" if kind.itemsize == 4 else "double"
    else:
        element = "i1" if kind == BOOL else f"i{8 * kind.itemsize}"
    return f"<{count} x {element}>" if count else element


def listed(numbers: tuple[int, ...] | list[int] | range, element: str = "i32") -> str:
    return f"<{', '.join(f'{element} {number}' for number in numbers)}>"


class Vector:
    __slots__ = ("code", "count", "dtype", "name")

    def __init__(self, code: Function, name: str, dtype: Type, count: int = LANES) -> None:
        self.code, self.name, self.dtype, self.count = code, name, dtype, count

    @property
    def type(self) -> str:
        return type_text(self.dtype, self.count)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("its value is not known until the shader runs")

    def derive(self, text: str, dtype: Type | None = None) -> Vector:
        return Vector(self.code, self.code.value(text), dtype or self.dtype, self.count)

    def like(self, other: Vector | float) -> Vector:
        """A Python number takes its type."""
        if isinstance(other, Vector):
            assert (other.dtype, other.count) == (self.dtype, self.count), (self.type, other.type)
            return other
        if self.dtype.kind == "f":
            text = f"0x{struct.pack('>d', self.dtype.type(other)).hex()}"
        else:
            text = str(int(other))
        if self.count:
            text = f"splat ({type_text(self.dtype, 0)} {text})"
        return Vector(self.code, text, self.dtype, self.count)

    def astype(self, dtype: Type) -> Vector:
        old, new = self.dtype, dtype
        is_wider = new.itemsize > old.itemsize or old == BOOL
        if old.kind == "f":
            way = ("fpext" if is_wider else "fptrunc") if new.kind == "f" else "fptosi"
        elif new.kind == "f":
            way = "sitofp" if old.kind == "i" else "uitofp"
        else:
            way = ("sext" if old.kind == "i" else "zext") if is_wider else "trunc"
        target = type_text(new, self.count)
        return (
            self.view(new) if target == self.type else self.derive(f"{way} {self} to {target}", new)
        )

    def view(self, dtype: Type) -> Vector:
        if (target := type_text(dtype, self.count)) == self.type:
            return Vector(self.code, self.name, dtype, self.count)
        return self.derive(f"bitcast {self} to {target}", dtype)

    def shuffled(self, sources: list[int] | range, other: Vector | None = None) -> Vector:
        order = f"<{len(sources)} x i32> {listed(sources)}"
        name = self.code.value(f"shufflevector {self}, {self if other is None else other}, {order}")
        return Vector(self.code, name, self.dtype, len(sources))

    def __invert__(self) -> Vector:
        return self.derive(f"xor {self}, {self.like(1 if self.dtype == BOOL else -1).name}")

    def __neg__(self) -> Vector:
        return self.derive(f"fneg {self}")

    def __abs__(self) -> Vector:
        bits = self.view(U32 if self.dtype.itemsize == 4 else U64)
        magnitude = bits.like(numpy.iinfo(bits.dtype).max >> 1)
        return bits.derive(f"and {bits}, {magnitude.name}").view(self.dtype)


def _operator(
    ways: tuple[str, str, str], result: Type | None, is_reflected: bool = False
) -> Callable[[Vector, Vector | float], Vector]:
    def apply(own: Vector, other: Vector | float) -> Vector:
        left, right = (own.like(other), own) if is_reflected else (own, own.like(other))
        return own.derive(f"{ways[_COLUMN[own.dtype.kind]]} {left}, {right.name}", result)

    return apply


for _name, _ways in _ARITHMETIC.items():
    setattr(Vector, f"__{_name}__", _operator(_ways, None))
    setattr(Vector, f"__r{_name}__", _operator(_ways, None, True))
for _name, _ways in _COMPARISONS.items():
    setattr(Vector, f"__{_name}__", _operator(_ways, BOOL))
