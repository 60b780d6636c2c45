"""One key or value of a maps file: bytes in hex, or a value of its type."""

import re
from typing import Any

from emu.ebpf.api.codecs import MapCodec
from emu.errors import InputError
from emu.loaders.btf.types import ENUMS, Kind

# `|(?!)` for Python before 3.11.5, whose possessive repeats keep a failed round's text.
_SEPARATED_BYTES = re.compile(r"(?:0x)?[0-9a-f]{2}(?:[\s:,-]++(?:0x)?[0-9a-f]{2}|(?!))++", re.I)
_ONE_BYTE = re.compile(r"(?:0x)?[0-9a-f]{2}", re.I)
_PREFIXED = re.compile(r"0x((?:[0-9a-f]{2}|(?!))++)", re.I)


def hex_bytes(item: Any) -> bytes | None:
    """Bytes as emu, bpftool or a person writes them."""
    if isinstance(item, list):
        if item and all(isinstance(byte, str) and _ONE_BYTE.fullmatch(byte) for byte in item):
            return bytes(int(byte, 16) for byte in item)
        return None
    if not isinstance(item, str):
        return None
    try:
        return bytes.fromhex(item)
    except ValueError:
        if _SEPARATED_BYTES.fullmatch(item.strip()):
            return bytes.fromhex(
                "".join(re.findall(r"[0-9a-f]{2}", item.lower().replace("0x", "")))
            )
        return None


def entry_bytes(item: Any, codec: MapCodec, per_cpu: bool = False) -> bytes:
    """Text made of hex digits is bytes, never a decimal number."""
    data = hex_bytes(item)
    if data is None:
        return _prefixed_bytes(item, codec) or codec.encode(item)
    is_every_cpu = per_cpu and data and not len(data) % (codec.size + -codec.size % 8)
    if len(data) == codec.size or is_every_cpu:
        return data[: codec.size]
    if isinstance(item, str) and (_takes_words(codec) or ":" in item):
        return codec.encode(item)
    raise InputError(
        f"{codec.what} has {codec.size} bytes, but the hex {item!r:.60} has {len(data)}"
        + ("; write a number without quotes" if str(item).isdigit() else "")
    )


def name_bytes(name: str, codec: MapCodec) -> bytes:
    """A key that is a JSON object's name, so that a number has to be in quotes too."""
    is_number = re.fullmatch(r"0|[1-9][0-9]*|0[xX].*", name.strip())
    return codec.encode(name) if is_number and _is_number(codec) else entry_bytes(name, codec)


def _prefixed_bytes(item: Any, codec: MapCodec) -> bytes | None:
    found = _PREFIXED.fullmatch(item.strip()) if isinstance(item, str) else None
    if not found or len(data := bytes.fromhex(found[1])) != codec.size:
        return None
    if _is_number(codec) and data != data[::-1]:
        raise InputError(
            f"{codec.what}: {item!r} may be a number or bytes in memory order; "
            f'write {int(found[1], 16)} for the number, or "{found[1]}" for the bytes'
        )
    return data


def _is_number(codec: MapCodec) -> bool:
    if codec.btf is None:
        return codec.size in (1, 2, 4, 8)
    return codec.btf.resolve(codec.type_id).kind in (Kind.INT, Kind.PTR, *ENUMS)


def _takes_words(codec: MapCodec) -> bool:
    """Whether "face" could be a string, or an enumerator."""
    if codec.btf is None:
        return False
    of = codec.btf.resolve(codec.type_id)
    return of.kind in ENUMS or (
        of.kind is Kind.ARRAY and codec.btf.resolve(of.target).name == "char"
    )
