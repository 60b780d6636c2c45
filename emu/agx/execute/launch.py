"""What a user gives a dispatch, checked and made plain."""

import math
import operator
import re
import struct
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy

from emu.agx.encodings.assembler import parse_operand
from emu.agx.encodings.values import Register
from emu.agx.lanes.state import LANES, MOST_GROUPS, SLOTS, UNIFORM_REGISTERS, Bytes
from emu.errors import UsageError

_USUAL_THREADGROUP = 256
_FLOAT_FORMATS = {1: "<e", 2: "<f"}


def extent(name: str, given: Any) -> list[int]:
    """Three numbers, from up to three, or from text such as `64,8` or `64x8`."""
    with suppress(TypeError, ValueError):
        if isinstance(given, str):
            sizes = [int(part) for part in re.split(r" *[,x ] *", given.strip().lower())]
        else:
            sizes = list(map(operator.index, given if numpy.ndim(given) else [given]))
        if 1 <= len(sizes) <= 3 and all(0 < size < 1 << 32 for size in sizes):
            return [*sizes, 1, 1][:3]
    raise UsageError(f"{name} takes one to three whole numbers from 1 to 2^32 - 1, not {given!r}")


def threadgroup_for(grid: list[int], given: Any) -> list[int]:
    if given is None:
        return [min(grid[0], _USUAL_THREADGROUP), 1, 1]
    size, most = extent("threadgroup", given), LANES * MOST_GROUPS
    if math.prod(size) > most:
        raise UsageError(f"a threadgroup has at most {most:,} threads, not {math.prod(size):,}")
    return size


def mapping(name: str, given: object) -> Mapping[Any, Any]:
    if not isinstance(given, Mapping | None):
        raise UsageError(f"{name} takes a dict, not {type(given).__name__}")
    return given or {}


def slot_of(given: Any) -> int:
    with suppress(TypeError):
        if 0 <= operator.index(given) < SLOTS:
            return operator.index(given)
    raise UsageError(f"a buffer's slot is a number from 0 to {SLOTS - 1}, not {given!r}")


def bytes_of(slot: int, given: Any) -> Bytes:
    """As the GPU sees them. They are not copied if they already lie so, and cannot be written."""
    if isinstance(given, bytes | bytearray | memoryview):
        given = numpy.frombuffer(given if memoryview(given).c_contiguous else bytes(given), "u1")
    if not isinstance(given, numpy.ndarray):
        raise UsageError(f"buffer {slot} takes bytes or a NumPy array, not {type(given).__name__}")
    kind = given.dtype
    if (
        kind.hasobject
        or kind.kind not in "biufcV"
        or kind.itemsize > {"f": 4, "c": 8}.get(kind.kind, 1 << 30)
    ):
        advice = "; convert it with astype('float32')" * (kind.kind == "f")
        raise UsageError(f"buffer {slot} holds {kind}, a type that the GPU does not have{advice}")
    data: Bytes = numpy.ascontiguousarray(given, kind.newbyteorder("<")).reshape(-1).view("u1")
    data.flags.writeable = False
    return data


def like(given: Any, data: Bytes) -> Any:
    """The bytes of a buffer, in the form in which it was given."""
    if isinstance(given, numpy.ndarray):
        return data.view(given.dtype.newbyteorder("<")).reshape(given.shape)
    return given if isinstance(given, bytes) and not data.flags.writeable else data.tobytes()


def uniform_of(name: Any) -> Register:
    value = parse_operand(name) if isinstance(name, str) else None
    if isinstance(value, Register) and value.file == "u" and not value.marks:
        is_whole = value.count == 1 or (value.count in (2, 4) and not value.first & 1)
        if is_whole and value.first + value.count <= 2 * UNIFORM_REGISTERS:
            return value
    raise UsageError(f"a uniform is named like u6, u6l, u6h or u6..u7, not {name!r}")


def uniform_bits(uniform: Register, given: Any) -> int:
    """A float gives its own bits."""
    value, modulus = given, 1 << 16 * uniform.count
    with suppress(TypeError, ValueError, OverflowError, KeyError):
        if isinstance(value, str):
            is_integer = re.fullmatch(r"[-+]?(0[xb]\w+|[\d_]+)", value := value.strip().lower())
            value = int(value, 0 if {"x", "b"} & {*value} else 10) if is_integer else float(value)
        if isinstance(value, float | numpy.floating):
            return int.from_bytes(struct.pack(_FLOAT_FORMATS[uniform.count], value), "little")
        if -modulus // 2 <= operator.index(value) < modulus:
            return operator.index(value) % modulus
    raise UsageError(
        f"uniform {uniform.text} has {16 * uniform.count} bits, and cannot hold {given!r}"
    )


def uniforms_of(given: Mapping[Any, Any], slots: list[int]) -> dict[str, int]:
    taken = {
        half: f"buffer {slot}'s address" for slot in slots for half in range(4 * slot, 4 * slot + 4)
    }
    plain = {}
    for name, value in given.items():
        uniform = uniform_of(name)
        for half in range(uniform.first, uniform.first + uniform.count):
            if half in taken:
                raise UsageError(f"uniform {uniform.text} overlaps {taken[half]}")
            taken[half] = uniform.text
        plain[uniform.text] = uniform_bits(uniform, value)
    return plain
