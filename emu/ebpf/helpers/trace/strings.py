"""Helpers and kfuncs that compare, search and parse strings."""

from emu.ebpf.helpers.registry import helper
from emu.ebpf.helpers.trace.text import constant_string
from emu.ebpf.isa.integers import U32
from emu.ebpf.model.memory import OF_KERNEL, KernelMemory, read_error, string_in
from emu.ebpf.runtime.errno import E2BIG, EINVAL, ENOENT, ERANGE
from emu.ebpf.runtime.memory import Bytes, Memory
from emu.jit import compiled, find

_LONGEST = 1 << 16  # Linux's kfuncs give up on a string of this length
_NUMBER_BYTES = 63  # all that strtol looks at, after the sign
_SHORT = 32  # a text to find that is worth trying at each place
_DIGITS = bytes(int(chr(n), 16) if chr(n) in "0123456789abcdefABCDEF" else 16 for n in range(256))
_SAME = bytes(range(256))
# Linux's tolower knows Latin-1.
_CAPITALS = bytes((*range(0x41, 0x5B), *range(0xC0, 0xD7), *range(0xD8, 0xDF)))
_FOLD = bytes.maketrans(_CAPITALS, bytes(letter + 0x20 for letter in _CAPITALS))


@helper("bpf_strncmp")
@compiled
def strncmp(memory: Memory, one: int, size: int, other: int) -> int:
    theirs = constant_string(memory, other, _LONGEST)[: size & U32]
    return _order(string_in(memory.view(one, size & U32)[: len(theirs) + 1]), theirs, _SAME)


@helper("bpf_strtol")
@compiled
def strtol(memory: Memory, text: int, size: int, flags: int, into: int) -> int:
    return _parse(memory, text, size, flags, into, is_signed=True)


@helper("bpf_strtoul")
@compiled
def strtoul(memory: Memory, text: int, size: int, flags: int, into: int) -> int:
    return _parse(memory, text, size, flags, into, is_signed=False)


@compiled
def _parse(
    memory: Memory, address: int, size: int, base: int, into: int, *, is_signed: bool
) -> int:
    memory.write_int(into, 8, 0)
    text: Bytes = memory.view(address, size)
    start = 0
    if base not in (0, 8, 10, 16):
        return -EINVAL
    while start < len(text) and (text[start] in (0x20, 0xA0) or 9 <= text[start] <= 13):
        start += 1
    is_negative = text[start : start + 1] == b"-"
    rest = text[start + is_negative :][:_NUMBER_BYTES]
    has_prefix = rest[:2] == b"0x" or rest[:2] == b"0X"
    if not base:
        is_hex = has_prefix and len(rest) > 2 and _DIGITS[rest[2]] < 16
        base = 16 if is_hex else 8 if rest[:1] == b"0" else 10
    end = first = 2 if base == 16 and has_prefix else 0
    value = 0
    while end < len(rest) and _DIGITS[rest[end]] < base:
        value, end = value * base + _DIGITS[rest[end]], end + 1
        if value >> 64:
            return -ERANGE
    if end == first or (is_negative and not is_signed):
        return -EINVAL
    if is_signed and value - is_negative >= 1 << 63:
        return -ERANGE
    memory.write_int(into, 8, -value if is_negative else value)
    return start + is_negative + end


@compiled
def _order(one: Bytes, other: Bytes, fold: Bytes) -> int:
    for n in range(min(len(one), len(other))):
        if fold[one[n]] != fold[other[n]]:
            return 1 if fold[one[n]] > fold[other[n]] else -1
    return (len(one) > len(other)) - (len(one) < len(other))


@compiled
def _string(kernel: KernelMemory, address: int) -> memoryview:
    return kernel.string_at(kernel.bytes_at(address, OF_KERNEL), _LONGEST)


@compiled
def _refusal(kernel: KernelMemory, one: int, other: int) -> int:
    """Why the kfuncs cannot read both of these strings, or 0."""
    for n in range(2):
        address = max(one, other) if n else min(one, other)
        if not kernel.bytes_at(address, OF_KERNEL):
            return read_error(address, OF_KERNEL)
    return 0


@compiled
def _found(index: int, searched: int) -> int:
    return index if index >= 0 else -E2BIG if searched >= _LONGEST else -ENOENT


@compiled
def _length(length: int) -> int:
    return -E2BIG if length >= _LONGEST else length


@compiled
def _compare(kernel: KernelMemory, one: int, other: int, count: int, fold: Bytes) -> int:
    if error := _refusal(kernel, one, other):
        return error
    ours = _string(kernel, one)[:count]
    order = _order(ours, _string(kernel, other)[:count], fold)
    return -E2BIG if not order and len(ours) >= _LONGEST else order


@compiled
def _search(kernel: KernelMemory, address: int, wanted: int, count: int, fold: Bytes) -> int:
    if error := _refusal(kernel, address, wanted):
        return error
    text, part = _string(kernel, address)[:count], _string(kernel, wanted)
    if len(part) > _SHORT:
        return _found(_search_in_python(text, part, fold), len(text))
    for start in range(len(text) - len(part) + 1):
        may_match = not part or fold[text[start]] == fold[part[0]]
        if may_match and not _order(text[start : start + len(part)], part, fold):
            return start
    return _found(-1, len(text))


def _search_in_python(text: Bytes, part: Bytes, fold: Bytes) -> int:
    """Python's own search takes linear time."""
    return bytes(text).translate(fold).find(bytes(part).translate(fold))


@compiled
def _span(kernel: KernelMemory, address: int, members: int, *, inside: bool) -> int:
    if error := _refusal(kernel, address, members):
        return error
    text, is_member, length = _string(kernel, address), memoryview(bytearray(256)), 0
    for letter in _string(kernel, members):
        is_member[letter] = 1
    while length < len(text) and is_member[text[length]] == inside:
        length += 1
    return _length(length)


@helper("bpf_strcmp")
@compiled
def strcmp(kernel: KernelMemory, one: int, other: int) -> int:
    return _compare(kernel, one, other, _LONGEST, _SAME)


@helper("bpf_strcasecmp")
@compiled
def strcasecmp(kernel: KernelMemory, one: int, other: int) -> int:
    return _compare(kernel, one, other, _LONGEST, _FOLD)


@helper("bpf_strncasecmp")
@compiled
def strncasecmp(kernel: KernelMemory, one: int, other: int, count: int) -> int:
    return _compare(kernel, one, other, count, _FOLD)


@helper("bpf_strstr")
@compiled
def strstr(kernel: KernelMemory, text: int, part: int) -> int:
    return _search(kernel, text, part, _LONGEST, _SAME)


@helper("bpf_strcasestr")
@compiled
def strcasestr(kernel: KernelMemory, text: int, part: int) -> int:
    return _search(kernel, text, part, _LONGEST, _FOLD)


@helper("bpf_strnstr")
@compiled
def strnstr(kernel: KernelMemory, text: int, part: int, count: int) -> int:
    return _search(kernel, text, part, count, _SAME)


@helper("bpf_strncasestr")
@compiled
def strncasestr(kernel: KernelMemory, text: int, part: int, count: int) -> int:
    return _search(kernel, text, part, count, _FOLD)


@helper("bpf_strspn")
@compiled
def strspn(kernel: KernelMemory, text: int, letters: int) -> int:
    return _span(kernel, text, letters, inside=True)


@helper("bpf_strcspn")
@compiled
def strcspn(kernel: KernelMemory, text: int, letters: int) -> int:
    return _span(kernel, text, letters, inside=False)


@helper("bpf_strnlen")
@compiled
def strnlen(kernel: KernelMemory, text: int, count: int) -> int:
    return _refusal(kernel, text, text) or _length(min(len(_string(kernel, text)), count))


@helper("bpf_strlen")
@compiled
def strlen(kernel: KernelMemory, text: int) -> int:
    return strnlen(kernel, text, _LONGEST)


@helper("bpf_strnchr")
@compiled
def strnchr(kernel: KernelMemory, address: int, count: int, byte: int) -> int:
    if error := _refusal(kernel, address, address):
        return error
    text, count = _string(kernel, address), min(count, _LONGEST)
    index = find(text, byte) if byte & 0xFF else len(text)
    return _found(index if index < count else -1, min(len(text), count))


@helper("bpf_strchr")
@compiled
def strchr(kernel: KernelMemory, text: int, byte: int) -> int:
    return strnchr(kernel, text, _LONGEST, byte)


@helper("bpf_strchrnul")
@compiled
def strchrnul(kernel: KernelMemory, text: int, byte: int) -> int:
    index = strchr(kernel, text, byte)
    return strlen(kernel, text) if index == -ENOENT else index


@helper("bpf_strrchr")
@compiled
def strrchr(kernel: KernelMemory, address: int, byte: int) -> int:
    """This one takes an int, and not a char."""
    if (index := strlen(kernel, address)) < 0 or not byte & U32:
        return index
    text, index = _string(kernel, address), index - 1
    while index >= 0 and text[index] != byte & U32:
        index -= 1
    return _found(index, len(text))
