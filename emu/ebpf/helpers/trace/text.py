"""Helpers that print: to the trace pipe, to a buffer, and to an iterator's file."""

import struct
from collections.abc import Sequence

from emu.ebpf.helpers.registry import helper
from emu.ebpf.helpers.trace.format import MAX_FORMAT_BYTES, FormatError, Formatter
from emu.ebpf.isa.integers import U32
from emu.ebpf.model.seq import RECORD_BYTES, SeqFile
from emu.ebpf.runtime.errno import EINVAL
from emu.ebpf.runtime.memory import Memory
from emu.ebpf.runtime.output import Output
from emu.errors import Fault

_MOST_ARGUMENTS = 12
_LINE_BYTES = 1023


@helper("bpf_trace_printk")
def printk(
    memory: Memory,
    formatter: Formatter,
    output: Output,
    template: int,
    size: int,
    one: int,
    two: int,
    three: int,
) -> int:
    try:
        return _print(formatter, output, _sized_template(memory, template, size), (one, two, three))
    except FormatError as error:
        return error.result


@helper("bpf_trace_vprintk")
def vprintk(
    memory: Memory,
    formatter: Formatter,
    output: Output,
    template: int,
    size: int,
    args: int,
    args_size: int,
) -> int:
    try:
        values = _arguments(memory, args, args_size)
        return _print(formatter, output, _sized_template(memory, template, size), values)
    except FormatError as error:
        return error.result


@helper("bpf_snprintf")
def snprintf(
    memory: Memory,
    formatter: Formatter,
    buffer: int,
    size: int,
    template: int,
    args: int,
    args_size: int,
) -> int:
    out = memory.view(buffer, size & U32, write=True)
    text = constant_string(memory, template, MAX_FORMAT_BYTES)
    try:
        values = _arguments(memory, args, args_size)
        text, length = formatter.text(text, values, len(out))
    except FormatError as error:
        if error.result != -EINVAL or args_size & U32 > 8 * _MOST_ARGUMENTS:
            return error.result
        raise Fault(
            f"Linux refuses the format {text[:80]!r} with {args_size & U32} bytes of arguments",
            kind="helper",
        ) from None
    write_string(out, text)
    return length + 1


@helper("bpf_seq_printf")
def seq_printf(
    memory: Memory,
    formatter: Formatter,
    file: SeqFile,
    seq: int,
    template: int,
    size: int,
    args: int,
    args_size: int,
) -> int:
    try:
        values = _arguments(memory, args, args_size)
        text, _ = formatter.text(_sized_template(memory, template, size), values, RECORD_BYTES)
    except FormatError as error:
        return error.result
    return file.write(text, is_text=True)


@helper("bpf_seq_write")
def seq_write(memory: Memory, file: SeqFile, seq: int, data: int, size: int) -> int:
    written = memory.view(data, size & U32)[:RECORD_BYTES]
    return file.write(bytes(written), is_text=False)


def write_string(out: memoryview, text: bytes) -> None:
    """As much as fits with its closing zero."""
    if out:
        text = text[: len(out) - 1] + b"\0"
        out[: len(text)] = text


def constant_string(memory: Memory, address: int, limit: int) -> bytes:
    """One that the verifier would check to end within its object."""
    memory.view(address, 1)
    text, closed, _ = bytes(memory.rest(address)[: limit + 1]).partition(b"\0")
    if not closed:
        raise Fault(f"the string at {address:#x} has no closing zero", kind="helper")
    return text


def _print(formatter: Formatter, output: Output, template: bytes, args: Sequence[int]) -> int:
    text, length = formatter.text(template, args, _LINE_BYTES)
    line = text.partition(b"\0")[0].removesuffix(b"\n")
    output.print_line(line.decode(errors="backslashreplace"))
    return length


def _sized_template(memory: Memory, address: int, size: int) -> bytes:
    given = memory.view(address, size & U32)[:MAX_FORMAT_BYTES]
    text, closed, _ = bytes(given).partition(b"\0")
    if not closed:
        raise FormatError(EINVAL)
    return text


def _arguments(memory: Memory, address: int, size: int) -> Sequence[int]:
    count, odd = divmod(size & U32, 8)
    if odd or count > _MOST_ARGUMENTS or (count and not address):
        raise FormatError(EINVAL)
    return struct.unpack(f"<{count}Q", memory.read(address, 8 * count))
