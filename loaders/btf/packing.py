"""`values.encode` and `values.decode`, made once for a type, for when values are many.

They take plain types in their usual spellings by a short way, and leave the rest to `values`.
"""

import struct
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from emu.loaders.btf import values
from emu.loaders.btf.reader import Btf
from emu.loaders.btf.scalars import address_bytes
from emu.loaders.btf.types import Kind

NOT_PLAIN = (struct.error, TypeError, ValueError)  # how `pack` declines a value

_CODES = {1: "B", 2: "H", 4: "I", 8: "Q"}
_MOST_BYTES, _MOST_DEPTH = 4096, 4


class Packing(NamedTuple):
    pack: Callable[[Any], bytes]
    unpack: Callable[[bytes], Any]
    code: str = ""  # if it is one integer, as `struct` calls that
    dtype: Any = None  # for NumPy, if it has a way to say it


def integer(size: int, signed: bool = False) -> Packing | None:
    if size not in _CODES:
        return None
    layout = struct.Struct("<" + (code := _CODES[size].lower() if signed else _CODES[size]))
    unpack = layout.unpack
    return Packing(layout.pack, lambda data: unpack(data)[0], code, layout.format)


def packing(btf: Btf, type_id: int, depth: int = 0) -> Packing | None:
    of, size = btf.resolve(type_id), btf.size_of(type_id)
    if not (btf.little_endian and 0 < size <= _MOST_BYTES and depth < _MOST_DEPTH):
        return None
    if of.kind is Kind.STRUCT:
        return _struct(btf, of.id, size, depth)
    if of.kind is Kind.ARRAY:
        return _array(btf, of.id, size, depth)
    if of.kind is not Kind.INT or not (plain := integer(size, of.signed)):
        return None
    if of.is_bool:
        return plain._replace(unpack=lambda data: _truth(plain.unpack(data)), code="")
    return plain


def _truth(number: int) -> int:
    return bool(number) if number in (0, 1) else number


def _array(btf: Btf, type_id: int, size: int, depth: int) -> Packing | None:
    of = btf.resolve(type_id)
    if not ((element := packing(btf, of.target, depth + 1)) and element.code):
        return None
    layout = struct.Struct(f"<{of.length}{element.code}")
    is_text = btf.resolve(of.target).name == "char"

    def pack(value: Any) -> bytes:
        if type(value) is str and is_text and len(text := value.encode()) <= size:
            return text.ljust(size, b"\0")
        if type(value) not in (list, tuple):
            raise TypeError
        return layout.pack(*value)

    if is_text:
        return Packing(pack, partial(values.decode, btf, type_id), dtype=f"S{size}")
    return Packing(pack, lambda data: list(layout.unpack(data)), dtype=(element.dtype, of.length))


def _struct(btf: Btf, type_id: int, size: int, depth: int) -> Packing | None:
    members, parts, typed, raw, end = btf.members(type_id), [], "<", "<", 0
    for member in members:
        length = btf.size_of(member.type_id)
        if member.bit_size or member.bit_offset % 8 or member.offset < end or not length:
            return None
        parts.append(part := _member(btf, member.type_id, length, depth + 1))
        typed += f"{member.offset - end}x{part.code or f'{length}s'}"
        raw += f"{member.offset - end}x{length}s"
        end = member.offset + length
    zeros: dict[str, Any] = {
        member.name: 0 if part.code else bytes(btf.size_of(member.type_id))
        for member, part in zip(members, parts, strict=True)
    }
    if not 0 < end <= size or len(zeros) < len(members):
        return None
    whole, pieces = (struct.Struct(f"{each}{size - end}x") for each in (typed, raw))
    others = [(name, part.unpack) for name, part in zip(zeros, parts, strict=True) if not part.code]

    def pack(value: Any) -> bytes:
        if type(value) is dict:
            value = (zeros | value).values()
        elif type(value) not in (list, tuple):
            raise TypeError
        if not others:
            try:
                return whole.pack(*value)
            except struct.error:
                pass
        return pieces.pack(*[part.pack(one) for part, one in zip(parts, value, strict=True)])

    def unpack(data: bytes) -> dict[str, Any]:
        fields = dict(zip(zeros, whole.unpack(data), strict=True))
        for name, convert in others:
            fields[name] = convert(fields[name])
        return fields

    formats, offsets = [part.dtype for part in parts], [member.offset for member in members]
    dtype = {"names": list(zeros), "formats": formats, "offsets": offsets, "itemsize": size}
    return Packing(pack, unpack, dtype=dtype)


def _member(btf: Btf, type_id: int, size: int, depth: int) -> Packing:
    """It takes every spelling."""
    general = partial(values.encode, btf, type_id)
    plain = packing(btf, type_id, depth) or Packing(
        general, partial(values.decode, btf, type_id), dtype=f"V{size}"
    )
    takes_address = bool(plain.code) or isinstance(plain.dtype, tuple)

    def pack(value: Any) -> bytes:
        if type(value) is bytes:
            data = value
        elif takes_address and type(value) is str and (address := address_bytes(value)):
            data = address
        else:
            try:
                data = plain.pack(value)
            except NOT_PLAIN:
                data = general(value)
        if len(data) != size:
            raise ValueError
        return data

    return plain._replace(pack=pack)
