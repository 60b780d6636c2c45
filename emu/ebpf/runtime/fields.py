"""Struct layouts whose fields users set and read by name.

Users always deal in plain values: port 80 is 80 and an address is "192.0.2.1", whatever byte order
the struct keeps them in.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from emu.ebpf.runtime.values import integer_bytes, parse_integer
from emu.errors import InputError, UsageError, unknown_name

Buffer = bytearray | memoryview

# u: unsigned, s: signed, be: network byte order, ip: an address in 32-bit words, char: text.
_TYPES = {
    **{f"{kind}{8 * n}": (kind, n, 1) for kind in ("u", "s", "be") for n in (1, 2, 4, 8)},
    "ip4": ("ip", 4, 1),
    "ip6": ("ip", 4, 4),
    "char": ("char", 1, 1),
}
_ELEMENT = re.compile(r"\s*([\w.]+)\s*(?:\[\s*(\w+)\s*\])?\s*")


class Field(NamedTuple):
    name: str
    offset: int
    width: int  # of one element, in bytes
    elements: int = 1
    kind: str = "u"

    @property
    def size(self) -> int:
        return self.width * self.elements

    @property
    def span(self) -> slice:
        return slice(self.offset, self.offset + self.size)

    def read(self, buffer: Buffer) -> Any:
        data = bytes(buffer[self.span])
        if self.kind == "char":
            return data.partition(b"\0")[0].decode(errors="replace")
        if self.kind == "ip":
            from ipaddress import ip_address

            return str(ip_address(data))
        order: Literal["big", "little"] = "big" if self.kind == "be" else "little"
        numbers = [
            int.from_bytes(data[start : start + self.width], order, signed=self.kind == "s")
            for start in range(0, self.size, self.width)
        ]
        return numbers if self.elements > 1 else numbers[0]

    def write(self, buffer: Buffer, value: object) -> None:
        """Bytes, text or a list that are too short for an array leave zeros in the rest."""
        data = self._encode(value)
        if len(data) > self.size or (len(data) < self.size and self.elements == 1):
            raise InputError(f"{self.name} has {self.size} bytes, not {len(data)}")
        buffer[self.span] = data.ljust(self.size, b"\0")

    def element(self, index: int) -> Field:
        if not 0 <= index < self.elements:
            raise UsageError(f"{self.name} has elements 0 to {self.elements - 1}, not {index}")
        kind = {"ip": "be", "char": "u"}.get(self.kind, self.kind)
        return Field(f"{self.name}[{index}]", self.offset + index * self.width, self.width, 1, kind)

    def _encode(self, value: object) -> bytes:
        if isinstance(value, bytes | bytearray):
            return bytes(value)
        if isinstance(value, str | int) and self.kind == "char":
            return str(value).encode(errors="replace")
        if isinstance(value, str) and self.kind == "ip" and re.search("[.:]", value):
            return self._address(value)
        if isinstance(value, list | tuple):
            return b"".join(map(self._number, value))
        if self.elements > 1:
            whole = "an IPv6 address" if self.kind == "ip" else "a list"
            raise InputError(f"{self.name} takes {whole}; or set one element, as {self.name}[0]")
        return self._number(value)

    def _number(self, value: object) -> bytes:
        if isinstance(value, str):
            value = parse_integer(value, self.name)
        if not isinstance(value, int):
            raise InputError(f"{self.name} takes a number, not {value!r}")
        data = integer_bytes(value, self.width, self.name)
        return data[::-1] if self.kind in ("be", "ip") else data

    def _address(self, text: str) -> bytes:
        from ipaddress import IPv4Address, IPv6Address

        version, parse = (4, IPv4Address) if self.elements == 1 else (6, IPv6Address)
        try:
            return parse(text.strip()).packed
        except ValueError:
            raise InputError(f"{self.name}: {text!r} is not an IPv{version} address") from None


class Layout:
    """Fields may overlap, so one can have several names."""

    def __init__(self, name: str, fields: Iterable[Field], size: int = 0) -> None:
        self.name, self.fields = name, {field.name: field for field in fields}
        self.size = max([size, *(field.offset + field.size for field in self.fields.values())])

    @classmethod
    def parse(cls, name: str, declarations: str) -> Layout:
        """From text such as "u32 mark cb[5]; be16 port; ip6 source", aligned as C would.

        The types are u8-u64, s8-s64, be8-be64, ip4, ip6 and char. A field named `_` is padding.
        """
        fields, offset = [], 0
        for type_name, *names in map(str.split, declarations.split(";")):
            kind, width, elements = _TYPES[type_name]
            for member, _, length in (word.rstrip("]").partition("[") for word in names):
                field = Field(
                    member, offset + -offset % width, width, int(length or elements), kind
                )
                fields.append(field)
                offset = field.offset + field.size
        return cls(name, (field for field in fields if field.name != "_"), offset)

    def __getitem__(self, path: object) -> Field:
        """The field or array element that a user named."""
        match = _ELEMENT.fullmatch(str(path))
        field = match and (self.fields.get(match[1]) or self.fields.get(match[1].lower()))
        if not match or not field:
            raise UsageError(unknown_name(f"field of {self.name}", path, self.fields))
        return field if match[2] is None else field.element(parse_integer(match[2], str(path)))

    def offset(self, name: str) -> int:
        return self.fields[name].offset

    def write(self, buffer: Buffer, values: Mapping[str, Any]) -> None:
        for path, value in values.items():
            self[path].write(buffer, value)

    def pack(self, *value_sets: Mapping[str, Any]) -> bytearray:
        """A new struct of zeros, with each set of values written over the ones before."""
        buffer = bytearray(self.size)
        for values in value_sets:
            self.write(buffer, values)
        return buffer


class Fields(Mapping[str, Any]):
    """A struct's fields as they are now."""

    def __init__(self, layout: Layout, buffer: Buffer) -> None:
        self._layout, self._buffer = layout, buffer

    def __getitem__(self, path: str) -> Any:
        try:
            return self._layout[path].read(self._buffer)
        except UsageError as error:
            raise KeyError(str(error)) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._layout.fields)

    def __len__(self) -> int:
        return len(self._layout.fields)

    def __repr__(self) -> str:
        return repr(dict(self))
