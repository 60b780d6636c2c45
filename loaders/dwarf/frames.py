"""The functions that `.eh_frame` describes, which is how a stripped program still has any.

pyelftools also decodes each one's unwinding rules, and takes a second over the C library.
"""

import re
import struct
from collections.abc import Iterator

_LEB128 = rb"[\x80-\xff]{0,9}[\0-\x7f]"
# Version, augmentation, two alignments, the return column, and the augmentation data's length.
_CIE = re.compile(rb"[\1\3]z([A-Z]{0,8})\0" + _LEB128 * 4)
_FORMATS = {0: "Q", 2: "H", 3: "I", 4: "Q", 10: "h", 11: "i", 12: "q"}
_PC_RELATIVE = 0x10


def frame_ranges(data: bytes, address: int) -> Iterator[tuple[int, int]]:
    """Each function's start and size, up to the first entry that is damaged."""
    encodings: dict[int, int] = {}
    at = 0
    try:
        while length := struct.unpack_from("<I", data, at)[0]:
            (distance,) = struct.unpack_from("<I", data, at + 4)
            if distance == 0:
                encodings[at] = _address_encoding(data, at + 8)
            else:
                encoding = encodings[at + 4 - distance]
                start, size = struct.unpack_from("<2" + _FORMATS[encoding & 15], data, at + 8)
                yield start + (address + at + 8 if encoding & _PC_RELATIVE else 0), size
            at += 4 + length
    except (struct.error, LookupError):
        return


def _address_encoding(data: bytes, at: int) -> int:
    found = _CIE.match(data, at)
    if found is None:
        return 0
    at = found.end()
    for letter in found[1].decode():
        if letter == "R":
            return data[at]
        if letter == "P":
            at += 1 + struct.calcsize("<" + _FORMATS[data[at] & 15])
        elif letter == "L":
            at += 1
    return 0
