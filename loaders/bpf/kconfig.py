"""A kernel's config file, and its values as the externs of `__kconfig` hold them."""

from __future__ import annotations

import re
import zlib
from typing import TYPE_CHECKING

from emu.errors import InputError

if TYPE_CHECKING:
    from emu.loaders.btf.types import Type

MAX_CONFIG_BYTES = 16 << 20

_OPTION = re.compile(r'(CONFIG_\w+)\s*=\s*(".*"|[ynm]|-?\d{1,20}|0[xX][0-9a-fA-F]{1,16}|)', re.A)
_UNSET = re.compile(r"#\s*(CONFIG_\w+) is not set()")
_TRISTATES = {"n": 0, "y": 1, "m": 2}


def read_config(data: bytes) -> dict[str, str]:
    """Plain, or gzipped as /proc/config.gz is. An option that is not set has an empty value."""
    if data.startswith(b"\x1f\x8b"):
        try:
            data = (stream := zlib.decompressobj(31)).decompress(data, MAX_CONFIG_BYTES + 1)
        except zlib.error:
            raise InputError("the gzip data is damaged") from None
        if not stream.eof and len(data) <= MAX_CONFIG_BYTES:
            raise InputError("the gzip data is cut short")
    if len(data) > MAX_CONFIG_BYTES:
        raise InputError(f"past the limit of {MAX_CONFIG_BYTES >> 20} MiB for a kernel's config")
    options = {}
    for number, line in enumerate(data.decode("utf-8-sig", "replace").splitlines(), 1):
        if found := _OPTION.fullmatch(line := line.strip()) or _UNSET.fullmatch(line):
            options[found[1]] = found[2]
        elif line and not line.startswith("#"):
            raise InputError(f"line {number} is not CONFIG_NAME=VALUE: {line!r:.60}")
    if not options:
        raise InputError("it sets no option, so it is not a kernel's config")
    return options


def encode_option(name: str, value: str, of: Type | None, size: int) -> bytes:
    """By libbpf's rules. `of` is the extern's type, where BTF tells it."""
    is_text = bool(of and of.length)
    if value and value.startswith('"') != is_text:
        raise InputError(f"{name} is {value:.60}, which the type of its extern cannot hold")
    if is_text:
        return value[1:-1].encode()[: size - 1].ljust(size, b"\0")
    if value not in _TRISTATES:
        number = int(value or "0", 16 if "x" in value.lower() else 10)
    elif of and of.is_bool:
        number = value != "n"
    else:
        number = ord(value) if of and size == 1 and not of.enumerators else _TRISTATES[value]
    if not -(1 << 8 * size - 1) <= number < 1 << 8 * size:
        raise InputError(f"{name} is {value}, which does not fit its extern of {size} bytes")
    return (number % (1 << 8 * size)).to_bytes(size, "little")
