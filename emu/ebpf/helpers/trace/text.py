"""Helpers that print: to the trace pipe, to a buffer, and to an iterator's file."""

from emu.ebpf.helpers.registry import helper
from emu.ebpf.helpers.trace.format import MAX_FORMAT_BYTES, Formatter
from emu.ebpf.isa.integers import U32
from emu.ebpf.model.memory import string_in
from emu.ebpf.model.seq import RECORD_BYTES, SeqFile
from emu.ebpf.runtime.errno import EINVAL
from emu.ebpf.runtime.memory import Bytes, Memory
from emu.ebpf.runtime.output import Output
from emu.errors import Fault
from emu.jit import compiled, find

_MOST_ARGUMENTS = 12
_LINE_BYTES = 1023


@helper("bpf_trace_printk")
@compiled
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
    args = memoryview(bytearray(24))
    words = args.cast("Q")
    words[0], words[1], words[2] = one, two, three
    return _print(formatter, output, memory.view(template, size & U32), args)


@helper("bpf_trace_vprintk")
@compiled
def vprintk(
    memory: Memory,
    formatter: Formatter,
    output: Output,
    template: int,
    size: int,
    args: int,
    args_size: int,
) -> int:
    if not _are_arguments(args, args_size):
        return -EINVAL
    values = memory.view(args, args_size & U32)
    return _print(formatter, output, memory.view(template, size & U32), values)


@helper("bpf_snprintf")
@compiled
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
    if args_size & U32 > 8 * _MOST_ARGUMENTS:
        return -EINVAL
    length = -EINVAL
    if _are_arguments(args, args_size):
        length = formatter.format(text, memory.view(args, args_size & U32), len(out))
    if length == -EINVAL:
        raise Fault(
            f"Linux refuses the format {bytes(text[:80])!r} "
            f"with {args_size & U32} bytes of arguments",
            kind="helper",
        )
    if length < 0:
        return length
    write_string(out, formatter.text)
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
    if not _are_arguments(args, args_size):
        return -EINVAL
    values = memory.view(args, args_size & U32)
    length = _format(formatter, memory.view(template, size & U32), values, RECORD_BYTES)
    return length if length < 0 else file.write(bytes(formatter.text), is_text=True)


@helper("bpf_seq_write")
def seq_write(memory: Memory, file: SeqFile, seq: int, data: int, size: int) -> int:
    written = memory.view(data, size & U32)[:RECORD_BYTES]
    return file.write(bytes(written), is_text=False)


@compiled
def write_string(out: memoryview, text: Bytes) -> None:
    """As much as fits with its closing zero."""
    if out:
        length = min(len(text), len(out) - 1)
        out[:length] = text[:length]
        out[length] = 0


@compiled
def constant_string(memory: Memory, address: int, limit: int) -> memoryview:
    """One that the verifier would check to end within its object."""
    memory.view(address, 1)
    rest = memory.rest(address)[: limit + 1]
    if (length := find(rest, 0)) < 0:
        raise Fault(f"the string at {address:#x} has no closing zero", kind="helper")
    memory.note(rest[: length + 1], False)
    return rest[:length]


@compiled
def _print(formatter: Formatter, output: Output, template: Bytes, args: Bytes) -> int:
    if (length := _format(formatter, template, args, _LINE_BYTES)) >= 0:
        line: Bytes = string_in(formatter.text)
        output.print_line(line[:-1] if line[-1:] == b"\n" else line)
    return length


@compiled
def _format(formatter: Formatter, template: Bytes, args: Bytes, room: int) -> int:
    """For a template that comes with its size."""
    length = find(template[:MAX_FORMAT_BYTES], 0)
    return -EINVAL if length < 0 else formatter.format(template[:length], args, room)


@compiled
def _are_arguments(address: int, size: int) -> bool:
    size &= U32
    return not size % 8 and size <= 8 * _MOST_ARGUMENTS and (address != 0 or not size)
