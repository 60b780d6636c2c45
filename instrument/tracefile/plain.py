"""Plain data to and from msgpack."""

from typing import Any

import msgpack

from emu.instrument.plain_data import as_builtin

# One byte can stand for a list, so a record's size alone does not bound what it unpacks to.
MAX_RECORD_VALUES = 16 << 20
MAX_NESTING = 200  # of lists and maps, so that whatever prints a value can recurse

_UNPACKER_LEVELS = 1024  # msgpack's own limit on nesting, which cannot be set
_BIG_INTEGER = 1  # an extension type: two's complement, the most significant byte first
_MAX_INTEGER_BYTES = 1024
_ARRAY_TAGS = frozenset({*range(0x90, 0xA0), 0xDC, 0xDD})
_MAP_TAGS = frozenset({*range(0x80, 0x90), 0xDE, 0xDF})

# What packing raises for data that is not plain.
NOT_PLAIN = (TypeError, ValueError, RecursionError)


def new_packer() -> Any:
    return msgpack.Packer(default=_simplify, unicode_errors="surrogatepass")


def unpack(data: bytes) -> Any:
    """The one value in `data`. Anything else is a ValueError."""
    options = {"strict_map_key": False, "unicode_errors": "surrogatepass", "ext_hook": _extension}
    try:
        check_shape(data)
        if has_too_many_values(data, MAX_RECORD_VALUES):
            raise ValueError(f"it is past the limit of {MAX_RECORD_VALUES:,} values")
        try:
            return msgpack.unpackb(data, **options)
        except TypeError:  # a tuple was a key
            return msgpack.unpackb(data, object_pairs_hook=_with_tuple_keys, **options)
    except (msgpack.UnpackException, TypeError, RecursionError) as error:
        raise ValueError(str(error)) from None


def check_shape(data: bytes, levels: int = MAX_NESTING) -> None:
    """Skipping allocates nothing, so an array that only claims to be long is refused cheaply."""
    wrapping = b"\x91" * (_UNPACKER_LEVELS - levels)  # arrays of one, to use up the other levels
    walker = msgpack.Unpacker(max_buffer_size=len(wrapping) + len(data) + 1)
    walker.feed(wrapping)
    walker.feed(data)
    try:
        walker.skip()
    except msgpack.StackError:
        raise ValueError(f"it nests past the limit of {MAX_NESTING} levels") from None


def has_too_many_values(data: bytes, room: int) -> bool:
    return len(data) > room and count_values(data, room) > room


def count_values(data: bytes, most: int) -> int:
    """How many values the arrays and maps in sound msgpack hold. It stops once past `most`."""
    walker, count = msgpack.Unpacker(max_buffer_size=len(data) + 1), 0
    walker.feed(data)
    while count <= most and (at := walker.tell()) < len(data):
        if data[at] in _ARRAY_TAGS:
            count += walker.read_array_header()
        elif data[at] in _MAP_TAGS:
            count += 2 * walker.read_map_header()
        else:
            walker.skip()
    return count


def _simplify(value: Any) -> Any:
    if isinstance(value, int):
        size = value.bit_length() // 8 + 1
        if size > _MAX_INTEGER_BYTES:
            raise ValueError(f"an integer is longer than {_MAX_INTEGER_BYTES} bytes")
        return msgpack.ExtType(_BIG_INTEGER, value.to_bytes(size, "big", signed=True))
    return as_builtin(value)


def _extension(code: int, data: bytes) -> int:
    if code != _BIG_INTEGER or len(data) > _MAX_INTEGER_BYTES:
        raise ValueError(f"unknown extension type {code}")
    return int.from_bytes(data, "big", signed=True)


def _with_tuple_keys(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    return {_hashable(key): value for key, value in pairs}


def _hashable(key: Any) -> Any:
    return tuple(map(_hashable, key)) if isinstance(key, list) else key
