"""Users' values to guest bytes and back: by BTF where there is any, else as integers and bytes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from emu.errors import Error, InputError, UsageError

if TYPE_CHECKING:
    from emu.loaders.btf.reader import Btf

MAX_JSON_NESTING = 150  # room for any BTF type, and for whatever prints a value to recurse

_INTEGER_SIZES = (1, 2, 4, 8)
_LONGEST_NUMBER = 2048  # characters; Python refuses to print one that is much longer


class Missing(UsageError, KeyError):
    """No such map, entry or global."""

    __str__ = Exception.__str__


def parse_integer(text: str, what: str) -> int:
    """A number as people type it, in any base, or true or false."""
    word = text.strip().lower()
    if word in ("true", "false"):
        return int(word == "true")
    if len(word) > _LONGEST_NUMBER:
        raise InputError(f"{what:.80}: {word:.20}... is too long for a number")
    try:
        return int(word, 10 if word.lstrip("+-").isdigit() else 0)
    except ValueError:
        raise InputError(f"{what}: {text!r} is not a number") from None


def shallow(value: Any) -> Any:
    """What `json.loads` gave, or a ValueError if it nests too deeply."""
    level: list[Any] = [[value]]
    for _ in range(MAX_JSON_NESTING + 1):
        inside = (outer.values() if isinstance(outer, Mapping) else outer for outer in level)
        level = [item for items in inside for item in items if isinstance(item, list | Mapping)]
        if not level:
            return value
    raise ValueError(f"it nests past the limit of {MAX_JSON_NESTING} levels")


def integer_bytes(value: int, size: int, what: str) -> bytes:
    if not -(1 << 8 * size >> 1) <= value < 1 << 8 * size:
        raise InputError(f"{what}: {value} does not fit in {size} bytes")
    return (value & (1 << 8 * size) - 1).to_bytes(size, "little")


class Codec:
    """For values of one type and size. `what` names them in messages."""

    def __init__(self, btf: Btf | None, type_id: int, size: int, what: str) -> None:
        self._btf, self._type_id = btf if type_id else None, type_id
        self.size, self._what = size, what

    def encode(self, value: object) -> bytes:
        return self.encode_field(bytes(self.size), "", value)

    def decode(self, data: bytes) -> Any:
        if self._btf:
            from emu.loaders.btf import values as btf_values

            return btf_values.decode(self._btf, self._type_id, data)
        return int.from_bytes(data, "little") if len(data) in _INTEGER_SIZES else data

    def shown(self, data: bytes) -> Any:
        """`decode` for a report, where fields in network order have notes."""
        from emu.loaders.btf.network import annotated

        value = self.decode(data)
        return annotated(self._btf, self._type_id, value) if self._btf else value

    def encode_field(self, base: bytes, field: str, value: object) -> bytes:
        """`base` with the field at a path, or with no path all of it, set to `value`."""
        data = self._encoded(base, field, value)
        if len(data) != self.size:
            raise InputError(f"{self._what} has {self.size} bytes, not {len(data)}")
        return data

    def decode_field(self, data: bytes, field: str) -> Any:
        value = self.decode(data)
        for step in re.findall(r"\w+", field):
            try:
                value = value[int(step, 0) if step[0].isdigit() else step]
            except (LookupError, TypeError, ValueError):
                raise InputError(f"{self._what} has no field {field}") from None
        return value

    def _encoded(self, base: bytes, field: str, value: object) -> bytes:
        if (
            isinstance(value, bytes | bytearray | memoryview)
            and not field
            and len(value) == self.size
        ):
            return bytes(value)
        if self._btf:
            from emu.loaders.btf import values as btf_values

            try:
                if field:
                    return btf_values.encode(self._btf, self._type_id, {field: value}, base=base)
                return btf_values.encode(self._btf, self._type_id, value)
            except Error as error:
                raise InputError(f"{self._what}: {error}") from None
        if field or not isinstance(value, bytes | bytearray | memoryview | int | str):
            raise InputError(f"{self._what} has no type in BTF, so give bytes or an integer")
        if isinstance(value, str):
            value = parse_integer(value, self._what)
        return (
            integer_bytes(value, self.size, self._what) if isinstance(value, int) else bytes(value)
        )
