"""A map's keys and values as users write and read them."""

from typing import Any

from emu.ebpf.maps.base import Map
from emu.ebpf.runtime.values import Codec
from emu.errors import InputError
from emu.loaders.btf.scalars import address_bytes, spelled_out


class Key(dict[str, Any]):
    """A struct as a key. It can be hashed, and keeps its padding, so it finds its entry again."""

    def __init__(self, fields: dict[str, Any], raw: bytes) -> None:
        super().__init__(fields)
        self._given, self._raw = dict(fields), raw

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

    def encode(self, value: object) -> bytes:
        if isinstance(value, Key) and value.raw and len(value.raw) == self.size:
            return value.raw
        value = spelled_out(value)
        if isinstance(value, str) and (data := self._address(value.strip())):
            return data
        return super().encode(value)

    def decode_key(self, data: bytes) -> Any:
        """Something that can be hashed."""
        key = self.decode(data)
        return Key(key, data) if isinstance(key, dict) else _frozen(key, data)

    def _address(self, text: str) -> bytes | None:
        if not self._is_prefix:
            return None if self.btf else _of_size(address_bytes(text), self.size)
        host, slash, length = text.partition("/")
        if (address := _of_size(address_bytes(host), self.size - 4)) is None:
            return None
        bits = 8 * len(address)
        if slash and not (length.isdecimal() and len(length) <= 3 and int(length) <= bits):
            raise InputError(f"{self.what}: the prefix length of {text!r} must be 0 to {bits}")
        return (int(length) if slash else bits).to_bytes(4, "little") + address


def _of_size(data: bytes | None, size: int) -> bytes | None:
    return data if data and len(data) == size else None


def _frozen(key: Any, raw: bytes) -> Any:
    if not isinstance(key, list):
        return key
    return raw if any(isinstance(item, dict | list) for item in key) else tuple(key)
