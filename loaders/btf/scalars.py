"""The ways in which people write one value: numbers, addresses and text."""

import math
import re
import struct
from _socket import AF_INET, AF_INET6, inet_pton  # `socket` takes 5 ms to import
from collections.abc import Iterable
from itertools import repeat

from emu.errors import InputError, unknown_name
from emu.loaders.btf.types import ENUMS, Kind, Type

_FLOAT_CODES = {2: "e", 4: "f", 8: "d"}
_BOOLEANS = {"true": 1, "false": 0}
_SWAP_SIZES = {"htons": 2, "htonl": 4, "htonll": 8}


def scalar_value(of: Type, bits: int, width: int) -> int | float | str:
    """What `width` raw bits mean in a type that is not a struct or array."""
    if of.kind is Kind.FLOAT and of.size in _FLOAT_CODES and width == of.size * 8:
        (number,) = struct.unpack("<" + _FLOAT_CODES[of.size], bits.to_bytes(of.size, "little"))
        if math.isnan(number):  # JSON has no such number, and Python would change its bits
            return f"nan({bits:#x})"
        return float(number) if math.isfinite(number) else str(number)
    value = bits - (1 << width) if of.signed and bits >> width - 1 else bits
    if of.is_bool and value in (0, 1):
        return bool(value)
    return next((name for name, number in of.enumerators if number == value and name), value)


def scalar_bits(of: Type, value: object, width: int, little_endian: bool) -> int:
    """The inverse of `scalar_value`, which takes any other spelling too."""
    if of.kind is Kind.FLOAT and of.size in _FLOAT_CODES and width == of.size * 8:
        return _float_bits(value, of.size)
    if isinstance(value, str):
        if (network := _network_bytes(value.strip())) is not None:
            if len(network) * 8 != width:
                raise InputError(f"{value!r} is {len(network) * 8} bits, but there are {width}")
            return int.from_bytes(network, "little" if little_endian else "big")
        value = _named_number(of, value.strip())
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not hasattr(value, "__index__"):
        raise InputError(f"expected a number, not {value!r:.60}")
    number, half = int(value.__index__()), 1 << width - 1
    # Compilers disagree on whether these are signed.
    either = of.kind in ENUMS or of.name == "char"
    low = -half if of.signed or either else 0
    high = half - 1 if of.signed and not either else 2 * half - 1
    if not low <= number <= high:
        shown = number if number.bit_length() <= 256 else "the number"
        raise InputError(f"{shown} is out of range; it must be from {low} to {high}")
    return number % (1 << width)


def spelled_out(value: object) -> object:
    """An object of `ipaddress` as its text; anything else as it is."""
    return str(value) if type(value).__module__ == "ipaddress" else value


def address_bytes(text: str) -> bytes | None:
    """An IPv4, IPv6 or MAC address in network order, or None if `text` is none of these."""
    try:
        return inet_pton(AF_INET6 if ":" in text else AF_INET, text)
    except (OSError, ValueError):
        pass
    if re.fullmatch(r"[0-9a-fA-F]{1,2}(?:[:-][0-9a-fA-F]{1,2}){5}", text):
        return bytes(int(part, 16) for part in re.split("[:-]", text))
    host, _, zone = text.partition("%")
    return address_bytes(host) if zone and ":" in host else None


def subnet_keys(texts: Iterable[str], size: int) -> bytes:
    """LPM keys end to end, for subnets that are all written plainly. Anything else raises."""
    family = {4: AF_INET, 16: AF_INET6}[size]
    lengths = {str(bits): bits.to_bytes(4, "little") for bits in range(8 * size + 1)}
    parts = map(str.partition, texts, repeat("/"))
    return b"".join([lengths[bits] + inet_pton(family, host) for host, _, bits in parts])


def text_value(data: bytes, *, exact: bool) -> str | None:
    """The string in a char array, or None if it holds something else."""
    head, _, tail = data.partition(b"\0")
    if not exact:
        return head.decode(errors="backslashreplace")
    try:
        text = head.decode()
    except UnicodeDecodeError:
        return None
    is_text = all(each.isprintable() or each in "\t\n\r" for each in text)
    return text if is_text and not any(tail) else None


def _integer(text: str) -> int | None:
    for base in (0, 10):  # the second reads a leading zero
        try:
            return int(text, base)
        except ValueError:
            continue
    return None


def _named_number(of: Type, text: str) -> int:
    names = dict(of.enumerators)
    number = names.get(text, _BOOLEANS.get(text.lower(), _integer(text)))
    if number is not None:
        return number
    if names:
        raise InputError(unknown_name("enumerator", text, names))
    raise InputError(f"expected a number or an address, not {text!r:.60}")


def _network_bytes(text: str) -> bytes | None:
    call = re.fullmatch(r"(?:bpf_)?(htons|htonl|htonll)\((.*)\)", text)
    if call is None:
        return address_bytes(text)
    number, size = _integer(call[2]), _SWAP_SIZES[call[1]]
    if number is None or not 0 <= number < 1 << 8 * size:
        raise InputError(f"{text!r:.60} needs a number that fits {8 * size} bits")
    return number.to_bytes(size, "big")


def _float_bits(value: object, size: int) -> int:
    if isinstance(value, str) and (nan := re.fullmatch(r"nan\((0x[0-9a-f]{1,16})\)", value)):
        return int(nan[1], 16) % (1 << 8 * size)
    try:
        if isinstance(value, int | float | str):
            return int.from_bytes(struct.pack("<" + _FLOAT_CODES[size], float(value)), "little")
    except (ValueError, OverflowError):
        pass
    raise InputError(f"expected a number that fits a {size}-byte float")
