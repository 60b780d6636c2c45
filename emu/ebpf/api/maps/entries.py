"""The keys and values of a maps file: bytes in hex, or values of their types."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from emu.ebpf.api.codecs import MapCodec
from emu.errors import InputError
from emu.loaders.btf.types import ENUMS, Kind

# `|(?!)` for Python before 3.11.5, whose possessive repeats keep a failed round's text.
_SEPARATED_BYTES = re.compile(r"(?:0x)?[0-9a-f]{2}(?:[\s:,-]++(?:0x)?[0-9a-f]{2}|(?!))++", re.I)
_ONE_BYTE = re.compile(r"(?:0x)?[0-9a-f]{2}", re.I)
_NUMBER = re.compile(r"0|[1-9][0-9]*|0[xX].*")
_NUMBERS = re.compile(r"(?:0|[1-9][0-9]*)(?:,(?:0|[1-9][0-9]*))*")
_PREFIXED = re.compile(r"0x((?:[0-9a-f]{2}|(?!))++)", re.I)


class Spelling:
    """Digits alone are hex in a file that is wholly as `--maps-out` writes it, and else refused."""

    def __init__(self) -> None:
        self._is_by_hand, self._doubt = False, ""

    def by_hand(self) -> None:
        """The file has something that `--maps-out` never writes."""
        self._is_by_hand = True
        if self._doubt:
            raise InputError(self._doubt)

    def packed(self, items: Sequence[Any], codec: MapCodec, per_cpu: bool = False) -> bytes:
        """Their bytes, end to end."""
        kinds = set(map(type, items))
        if str in kinds and not self._doubt:
            self._doubt = _doubt(items, codec)
        data = _saved_bytes(items, codec.size) if kinds <= {str} else None
        if data is None or self._is_by_hand:
            self.by_hand()
        if data is not None:
            return data
        if kinds.isdisjoint((str, list)) or (kinds == {str} and _are_addresses(items)):
            return codec.encode_all(items)
        return b"".join([entry_bytes(item, codec, per_cpu) for item in items])

    def packed_names(self, names: Sequence[str], codec: MapCodec) -> bytes:
        """Of keys that are a JSON object's names, so that a number has to be in quotes too."""
        self.by_hand()
        if _are_addresses(names):
            return codec.encode_all(names)
        if not _is_number(codec):
            return b"".join([entry_bytes(name, codec) for name in names])
        if _NUMBERS.fullmatch(",".join(names)):
            with suppress(ValueError):
                return codec.encode_all(list(map(int, names)))
        return b"".join(
            codec.encode(name) if _NUMBER.fullmatch(name.strip()) else entry_bytes(name, codec)
            for name in names
        )


def _saved_bytes(items: Sequence[str], size: int) -> bytes | None:
    with suppress(ValueError):
        data = bytes.fromhex("".join(items))
        if set(map(len, items)) <= {2 * size} and len(data) == size * len(items):
            return data
    return None


def _are_addresses(items: Sequence[str]) -> bool:
    """Surely not hex."""
    return all("." in item or "/" in item for item in items)


def _doubt(items: Sequence[Any], codec: MapCodec) -> str:
    """About the first that is also another value's decimal number, if there is one."""
    try:
        codec.encode(1)
    except InputError:
        return ""
    for text in (item.strip() for item in items if type(item) is str):
        if len(text) == 2 * codec.size and text.isascii() and text.isdigit() and text[0] != "0":
            spelled = " ".join(f"0x{byte:02x}" for byte in bytes.fromhex(text))
            return (
                f"{codec.what}: {text!r:.60} may be a number or bytes in hex; write {text:.60} "
                f'without quotes for the number, or "{spelled:.160}" for the bytes'
            )
    return ""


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


def _prefixed_bytes(item: Any, codec: MapCodec) -> bytes | None:
    found = _PREFIXED.fullmatch(item.strip()) if isinstance(item, str) else None
    if not found or len(data := bytes.fromhex(found[1])) != codec.size:
        return None
    if _is_number(codec) and data != data[::-1]:
        spaced = data.hex(" ")
        raise InputError(
            f"{codec.what}: {item!r} may be a number or bytes in memory order; "
            f'write {int(found[1], 16)} for the number, or "{spaced}" for the bytes'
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
