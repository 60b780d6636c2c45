"""Converts between bytes and plain Python data, as a BTF type lays them out."""

import re
import struct
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from emu.errors import InputError, unknown_name
from emu.loaders.btf.reader import Btf, check_nesting
from emu.loaders.btf.scalars import (
    address_bytes,
    scalar_bits,
    scalar_value,
    spelled_out,
    text_value,
)
from emu.loaders.btf.types import COMPOSITES, ENUMS, Kind, Type

MAX_VALUE_BYTES = 16 << 20
_MOST_FIELDS_PER_BYTE = 64  # unions of unions could otherwise multiply without end
_SCALARS = (Kind.INT, Kind.PTR, Kind.FLOAT, *ENUMS)
_INTEGER_CODES = {1: "B", 2: "H", 4: "I", 8: "Q"}


class Location(NamedTuple):
    bit_offset: int
    bit_size: int  # 0 unless it is a bitfield
    type_id: int


def decode(btf: Btf, type_id: int, data: bytes, *, exact: bool = True) -> Any:
    """The value in `data`, which is taken to go on with zeros if it is short.

    Encoding an `exact` value gives the same bytes, but for padding. Otherwise every char array is
    a string that ends at its first zero, as suits an event on its way to a screen.
    """
    return _Decoder(btf, _padded(btf, type_id, data), exact).read(Location(0, 0, type_id), 0)


def encode(btf: Btf, type_id: int, value: object, *, base: bytes = b"") -> bytes:
    """The bytes of `value`. Fields that it leaves out are as in `base`, or zero."""
    encoder = _Encoder(btf, _padded(btf, type_id, base), exact=True)
    encoder.write(Location(0, 0, type_id), value, "", 0)
    return bytes(encoder.data)


def locate(btf: Btf, type_id: int, path: str) -> Location:
    """Where a field such as `addr.port` or `args[1]` lies within a type."""
    # `|(?!)` for Python before 3.11.5, whose possessive repeats keep a failed round's text.
    if not re.fullmatch(r"(?:\.?\w++|\[\w++\]|(?!))*+", path):
        raise InputError(f"{path!r:.80} is not a field such as name, outer.inner or array[1]")
    place = Location(0, 0, type_id)
    for step in re.findall(r"\w+", path):
        outer = btf.resolve(place.type_id)
        if outer.kind is Kind.ARRAY:
            inner = Location(_index(outer, step) * btf.size_of(outer.target) * 8, 0, outer.target)
        elif outer.kind not in COMPOSITES:
            raise InputError(f"{btf.type_name(place.type_id)} has no fields, so no {step!r}")
        elif member := btf.member(outer.id, step):
            inner = Location(member.bit_offset, member.bit_size, member.type_id)
        else:
            raise InputError(unknown_name("field", step, (m.name for m in btf.members(outer.id))))
        place = inner._replace(bit_offset=place.bit_offset + inner.bit_offset)
    return place


def _index(array: Type, step: str) -> int:
    if not re.fullmatch(r"[0-9]{1,10}|0x[0-9a-fA-F]{1,8}", step):
        raise InputError(f"an array takes an index such as [0], not {step!r:.40}")
    index = int(step, 16 if step.startswith("0x") else 10)
    if index >= array.length > 0:
        raise InputError(f"index {index} is out of range; the array has {array.length} elements")
    return index


def _padded(btf: Btf, type_id: int, data: bytes) -> bytearray:
    size = btf.size_of(type_id)
    _check_size(size)
    return bytearray(data).ljust(size, b"\0")


def _check_size(size: int) -> None:
    if size > MAX_VALUE_BYTES:
        raise InputError(f"a typed value is larger than the limit of {MAX_VALUE_BYTES >> 20} MiB")


class _Codec:
    def __init__(self, btf: Btf, data: bytearray, exact: bool) -> None:
        self.btf, self.data, self.exact = btf, data, exact
        self.order: Literal["little", "big"] = "little" if btf.little_endian else "big"

    def bit_span(self, place: Location) -> tuple[slice, int, int]:
        """The bytes that hold a scalar, its shift within them, and its width."""
        width = place.bit_size or self.btf.size_of(place.type_id) * 8
        start, end = place.bit_offset // 8, (place.bit_offset + width + 7) // 8
        if not 0 < width <= 128 or end > len(self.data):
            raise InputError("the BTF is damaged: a field does not fit its struct")
        shift = place.bit_offset % 8 if self.order == "little" else -(place.bit_offset + width) % 8
        return slice(start, end), shift, width

    def is_char(self, type_id: int) -> bool:
        element = self.btf.resolve(type_id)
        return (element.kind, element.name, element.size) == (Kind.INT, "char", 1)


class _Decoder(_Codec):
    def __init__(self, btf: Btf, data: bytearray, exact: bool) -> None:
        super().__init__(btf, data, exact)
        self._allowance = _MOST_FIELDS_PER_BYTE * min(len(data) + 1024, 1 << 16) + len(data)
        self._fixed_size = 0

    def read(self, place: Location, depth: int) -> Any:
        check_nesting(depth)
        self._spend(1)
        if depth == 0:
            self._fixed_size = self.btf.size_of(place.type_id)
        of = self.btf.resolve(place.type_id)
        if of.kind in COMPOSITES:
            return {
                name: self.read(Location(place.bit_offset + offset, bits, type_id), depth + 1)
                for name, type_id, offset, bits in self.btf.members(of.id)
            }
        if of.kind is Kind.ARRAY:
            return self._array(of, place.bit_offset // 8, depth)
        if of.kind not in _SCALARS:
            return None
        span, shift, width = self.bit_span(place)
        bits = int.from_bytes(self.data[span], self.order) >> shift & (1 << width) - 1
        return scalar_value(of, bits, width)

    def _array(self, array: Type, start: int, depth: int) -> Any:
        element, stride = self.btf.resolve(array.target), self.btf.size_of(array.target)
        length = array.length
        if not length and stride and start + stride > self._fixed_size < len(self.data):
            length = (len(self.data) - start) // stride  # a flexible array takes what is left
        data = bytes(self.data[start : start + length * stride])
        if len(data) != length * stride:
            raise InputError("the BTF is damaged: an array does not fit its struct")
        if element.kind is Kind.INT and stride in _INTEGER_CODES and not element.is_bool:
            self._spend(length // 4)
            if self.is_char(element.id):
                text = text_value(data, exact=self.exact)
                return list(data) if text is None else text
            code = _INTEGER_CODES[stride].lower() if element.signed else _INTEGER_CODES[stride]
            return list(
                struct.unpack(f"{'<' if self.order == 'little' else '>'}{length}{code}", data)
            )
        return [
            self.read(Location((start + index * stride) * 8, 0, element.id), depth + 1)
            for index in range(length)
        ]

    def _spend(self, fields: int) -> None:
        self._allowance -= fields
        if self._allowance < 0:
            raise InputError("a BTF type has too many overlapping fields to be decoded")


class _Encoder(_Codec):
    def write(self, place: Location, value: object, path: str, depth: int) -> None:
        check_nesting(depth)
        value = spelled_out(value)
        try:
            parts = self._write_or_split(place, value)
        except InputError as error:
            raise InputError(
                f"{path.lstrip('.') or self.btf.type_name(place.type_id)}: {error}"
            ) from None
        for step, inner, part in parts:
            absolute = inner._replace(bit_offset=place.bit_offset + inner.bit_offset)
            self.write(absolute, part, path + step, depth + 1)

    def _write_or_split(self, place: Location, value: object) -> list[tuple[str, Location, object]]:
        """Store a value that is one piece, or return its parts with their steps and places."""
        of, size = self.btf.resolve(place.type_id), self.btf.size_of(place.type_id)
        if isinstance(value, bytes | bytearray | memoryview) and not place.bit_size:
            self._store(place, of, bytes(value))
        elif of.kind in _SCALARS:
            self._reserve(place.bit_offset // 8 + (0 if place.bit_size else size))
            span, shift, width = self.bit_span(place)
            others = int.from_bytes(self.data[span], self.order) & ~((1 << width) - 1 << shift)
            bits = others | scalar_bits(of, value, width, self.btf.little_endian) << shift
            self.data[span] = bits.to_bytes(span.stop - span.start, self.order)
        elif isinstance(value, Mapping):
            return [self._part(of, str(key), part) for key, part in value.items()]
        elif isinstance(value, str) and (data := self._string_bytes(of, value, size)) is not None:
            self._store(place, of, data)
        elif isinstance(value, Sequence) and not isinstance(value, str):
            return self._listed_parts(of, value)
        elif len(members := self.btf.members(of.id)) == 1:  # a wrapper, such as atomic_t
            return [self._part(of, members[0].name, value)]
        elif value is not None or size:
            wanted = "a list" if of.kind is Kind.ARRAY else "a dict of fields"
            raise InputError(f"expected {wanted} or {size} bytes, not {value!r:.60}")
        return []

    def _part(self, of: Type, key: str, value: object) -> tuple[str, Location, object]:
        step = f"[{key}]" if key.isdigit() else key if key.startswith("[") else f".{key}"
        return step, locate(self.btf, of.id, key), value

    def _listed_parts(
        self, of: Type, values: Sequence[object]
    ) -> list[tuple[str, Location, object]]:
        if of.kind is Kind.ARRAY:
            if len(values) > of.length > 0:
                raise InputError(f"{len(values)} elements are more than its {of.length}")
            stride = self.btf.size_of(of.target) * 8
            return [
                (f"[{index}]", Location(index * stride, 0, of.target), value)
                for index, value in enumerate(values)
            ]
        members = self.btf.members(of.id)
        if len(values) != len(members):
            names = ", ".join(member.name for member in members[:12])
            raise InputError(f"a list needs a value for each of its {len(members)} fields: {names}")
        return [self._part(of, m.name, value) for m, value in zip(members, values, strict=True)]

    def _string_bytes(self, of: Type, text: str, size: int) -> bytes | None:
        """Text for a char array. Anything else may be an address, a subnet or its bytes in hex."""
        is_array = of.kind is Kind.ARRAY
        encoded = text.encode(errors="backslashreplace")
        if is_array and self.is_char(of.target) and (len(encoded) <= size or not size):
            return encoded
        host, slash, prefix = text.partition("/")
        address = address_bytes(host)
        if address is not None and not slash:
            if size not in (0, len(address)):
                raise InputError(f"{text!r} is {len(address)} bytes, but there are {size}")
            return address
        if address is not None and not is_array and size == 4 + len(address):  # an LPM trie's key
            if not re.fullmatch("[0-9]{1,3}", prefix) or int(prefix) > 8 * len(address):
                raise InputError(f"the prefix length of {text!r} is out of range")
            return int(prefix).to_bytes(4, self.order) + address
        if len(text) == 2 * size and re.fullmatch("[0-9a-fA-F]*", text):
            return bytes.fromhex(text)
        return encoded if is_array and self.btf.size_of(of.target) == 1 else None

    def _store(self, place: Location, of: Type, data: bytes) -> None:
        start, size = place.bit_offset // 8, self.btf.size_of(of.id)
        if of.kind is Kind.ARRAY:
            data = data.ljust(size, b"\0")
        if len(data) != size and not self._is_open_ended(of, len(data) > size):
            raise InputError(f"expected {size} bytes, not {len(data)}")
        self._reserve(start + len(data))
        self.data[start : start + len(data)] = data

    def _is_open_ended(self, of: Type, is_longer: bool) -> bool:
        members = self.btf.members(of.id)
        last = self.btf.resolve(members[-1].type_id) if members else of
        return is_longer and last.kind is Kind.ARRAY and not last.length

    def _reserve(self, end: int) -> None:
        """A flexible array makes the value longer than its type."""
        _check_size(end)
        self.data += bytes(max(end - len(self.data), 0))
