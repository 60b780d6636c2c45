"""Decoded values whose network-order parts carry a `note`: the address or number that they spell.

They are still the same numbers, lists and dicts, so JSON and comparisons are unchanged.
"""

import re
from typing import Any

from emu.loaders.btf.reader import Btf

_BIG_ENDIAN = {"__be16": 2, "__be32": 4, "__be64": 8}
_NOT_AN_ADDRESS = re.compile(r"seq|ack\b|spi|label|vni|len|mark|cookie|time|port|(?:^|_)id$", re.I)
_MAC = re.compile(r"mac|^h_(?:dest|source)$|lladdr|hw_?addr", re.I)


class _Number(int):
    note: str


class _List(list[Any]):
    note: str


def annotated(btf: Btf, type_id: int, value: Any, name: str = "") -> Any:
    """`value` is what `values.decode` gave for the type, and `name` that of its field."""
    if isinstance(value, dict):
        members = btf.members(type_id)
        noted = dict(value)
        for member in members:
            if not member.bit_size and member.name in value:
                noted[member.name] = annotated(btf, member.type_id, value[member.name], member.name)
        if any(hasattr(field, "note") for field in noted.values()):
            # Beside an address, a port is often in network order though its type does not say so.
            for member in members:
                port = noted.get(member.name)
                is_port = re.search(r"(?<!sup)port$", member.name) and type(port) is int
                if is_port and port and port > 0 and btf.size_of(member.type_id) == 2:
                    noted[member.name] = _noted(port, f"{_swapped(btf, port, 2)} if big-endian")
        return noted
    if isinstance(value, list):
        element = btf.resolve(type_id).target
        if len(value) == 6 and _MAC.search(name) and btf.size_of(element) == 1:
            return _noted(value, ":".join(f"{byte & 255:02x}" for byte in value))
        if len(value) == 4 and re.search("6|addr|ip", name) and _network_size(btf, element) == 4:
            return _noted(value, _address(b"".join(_stored(btf, word, 4) for word in value)))
        return [annotated(btf, element, item, name) for item in value]
    if type(value) is not int or value <= 0 or not (size := _network_size(btf, type_id)):
        return value
    if size == 4 and not _NOT_AN_ADDRESS.search(name):
        return _noted(value, _address(_stored(btf, value, 4)))
    number = _swapped(btf, value, size)
    return _noted(value, f"{number:#06x}" if re.search("proto|type", name) else str(number))


def _network_size(btf: Btf, type_id: int) -> int:
    sizes = (_BIG_ENDIAN.get(alias.name) for alias in btf.aliases(type_id))
    return next((size for size in sizes if size and size == btf.size_of(type_id)), 0)


def _stored(btf: Btf, number: int, size: int) -> bytes:
    return (number % (1 << 8 * size)).to_bytes(size, "little" if btf.little_endian else "big")


def _swapped(btf: Btf, number: int, size: int) -> int:
    return int.from_bytes(_stored(btf, number, size), "big")


def _address(data: bytes) -> str:
    import ipaddress

    return str(ipaddress.ip_address(data))


def _noted(value: int | list[Any], note: str) -> _Number | _List:
    noted = _Number(value) if isinstance(value, int) else _List(value)
    noted.note = note
    return noted
