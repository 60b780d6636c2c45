"""A map's keys and values as users write and read them."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from emu.ebpf.maps.base import Map, split
from emu.ebpf.runtime.values import Codec
from emu.errors import InputError
from emu.loaders.btf.packing import NOT_PLAIN, Packing, integer, packing
from emu.loaders.btf.scalars import address_bytes, spelled_out, subnet_keys


class Key(dict[str, Any]):
    """A struct as a key. It can be hashed, and keeps its padding, so it finds its entry again."""

    __slots__ = ("_given", "_raw")

    def __init__(self, fields: dict[str, Any], raw: bytes) -> None:
        super().__init__(fields)
        self._given, self._raw = fields, raw

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self._raw)

    @property
    def raw(self) -> bytes | None:
        """None once a field has been changed."""
        return self._raw if self == self._given else None


class MapCodec(Codec):
    """It also takes an IP or MAC address where there is no type."""

    def __init__(self, map_: Map, part: str, type_id: int, size: int) -> None:
        self.what = f"a {part} of map {map_.name}"
        btf = map_.btf
        # A type is of no use where emu's key or value stands in for a file descriptor.
        self.type_id = type_id if btf and btf.size_of(type_id) == size else 0
        self.btf = btf if self.type_id else None
        self._is_prefix = part == "key" and map_.kind.name == "lpm_trie"
        super().__init__(btf, self.type_id, size, self.what)
        plain = packing(btf, self.type_id) if btf and self.type_id else integer(size)
        self.packing = plain or Packing(_decline, super().decode, dtype=f"V{size}")
        self._pack, self.decode = self.packing.pack, self.packing.unpack  # type: ignore[method-assign,assignment]

    def encode(self, value: Any) -> bytes:
        if (kind := type(value)) is str:
            if data := self._address(value.strip()):
                return data
        elif kind is bytes and len(value) == self.size:
            return bytes(value)
        elif kind is Key and (data := value.raw) and len(data) == self.size:
            return bytes(data)
        try:
            return self._pack(value)
        except (*NOT_PLAIN, InputError):
            pass
        if (plain := value.tolist() if hasattr(value, "dtype") else spelled_out(value)) is value:
            return super().encode(value)
        return self.encode(plain)

    def encode_all(self, values: Sequence[Any]) -> bytes:
        """End to end."""
        if code := self.packing.code:
            with suppress(*NOT_PLAIN):
                return struct.pack(f"<{len(values)}{code}", *values)
        if self._is_prefix and values and type(values[0]) is str:
            with suppress(*NOT_PLAIN, LookupError, OSError):
                return subnet_keys(values, self.size - 4)
        return b"".join(map(self.encode, values))

    def decode_all(self, packed: bytes, *, as_keys: bool = False) -> Iterator[Any]:
        if code := self.packing.code:
            return iter(memoryview(packed).cast(code))  # type: ignore[call-overload,no-any-return]
        return map(self.decode_key if as_keys else self.decode, split(packed, self.size))

    def decode_key(self, data: bytes) -> Any:
        """Something that can be hashed."""
        key = self.decode(data)
        return Key(key, data) if isinstance(key, dict) else _frozen(key, data)

    def _address(self, text: str) -> bytes | None:
        if not self._is_prefix:
            takes_one = not self.btf or self.packing.code
            data = address_bytes(text) if takes_one else None
            return data if data and len(data) == self.size else None
        host, slash, length = text.partition("/")
        if not (address := address_bytes(host)) or len(address) != self.size - 4:
            return None
        bits = 8 * len(address)
        if slash and not (length.isdecimal() and len(length) <= 3 and int(length) <= bits):
            raise InputError(f"{self.what}: the prefix length of {text!r} must be 0 to {bits}")
        return (int(length) if slash else bits).to_bytes(4, "little") + address


def _decline(value: object) -> bytes:
    raise TypeError


def _frozen(key: Any, raw: bytes) -> Any:
    if not isinstance(key, list):
        return key
    return raw if any(isinstance(item, dict | list) for item in key) else tuple(key)
