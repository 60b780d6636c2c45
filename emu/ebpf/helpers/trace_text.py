"""Helpers that print: to the trace pipe, to a buffer, and to an iterator's file."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING

from emu.ebpf.errno import EINVAL
from emu.ebpf.helpers.registry import helper
from emu.ebpf.helpers.trace_format import MAX_FORMAT_BYTES, FormatError, format_text
from emu.ebpf.integers import U32
from emu.ebpf.kernel.seq import RECORD_BYTES
from emu.errors import Fault

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine


_MOST_ARGUMENTS = 12
_LINE_BYTES = 1023


@helper("bpf_trace_printk")
def printk(machine: BpfMachine, template: int, size: int, one: int, two: int, three: int) -> int:
    try:
        return _print(machine, _sized_template(machine, template, size), (one, two, three))
    except FormatError as error:
        return error.result


@helper("bpf_trace_vprintk")
def vprintk(machine: BpfMachine, template: int, size: int, args: int, args_size: int) -> int:
    try:
        values = _arguments(machine, args, args_size)
        return _print(machine, _sized_template(machine, template, size), values)
    except FormatError as error:
        return error.result


@helper("bpf_snprintf")
def snprintf(
    machine: BpfMachine, buffer: int, size: int, template: int, args: int, args_size: int
) -> int:
    out = machine.memory.view(buffer, size & U32, write=True)
    text = constant_string(machine, template, MAX_FORMAT_BYTES)
    try:
        values = _arguments(machine, args, args_size)
        text, length = format_text(machine, text, values, len(out))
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
    machine: BpfMachine, seq: int, template: int, size: int, args: int, args_size: int
) -> int:
    try:
        values, text = (
            _arguments(machine, args, args_size),
            _sized_template(machine, template, size),
        )
        text, _ = format_text(machine, text, values, RECORD_BYTES)
    except FormatError as error:
        return error.result
    return machine.kernel.seq_file.write(text, is_text=True)


@helper("bpf_seq_write")
def seq_write(machine: BpfMachine, seq: int, data: int, size: int) -> int:
    written = machine.memory.view(data, size & U32)[:RECORD_BYTES]
    return machine.kernel.seq_file.write(bytes(written), is_text=False)


def write_string(out: memoryview, text: bytes) -> None:
    """As much as fits with its closing zero."""
    if out:
        text = text[: len(out) - 1] + b"\0"
        out[: len(text)] = text


def constant_string(machine: BpfMachine, address: int, limit: int) -> bytes:
    """One that the verifier would check to end within its object."""
    machine.memory.view(address, 1)
    text, closed, _ = bytes(machine.memory.rest(address)[: limit + 1]).partition(b"\0")
    if not closed:
        raise Fault(f"the string at {address:#x} has no closing zero", kind="helper")
    return text


def _print(machine: BpfMachine, template: bytes, args: Sequence[int]) -> int:
    text, length = format_text(machine, template, args, _LINE_BYTES)
    line = text.partition(b"\0")[0].removesuffix(b"\n")
    machine.print_line(line.decode(errors="backslashreplace"))
    return length


def _sized_template(machine: BpfMachine, address: int, size: int) -> bytes:
    given = machine.memory.view(address, size & U32)[:MAX_FORMAT_BYTES]
    text, closed, _ = bytes(given).partition(b"\0")
    if not closed:
        raise FormatError(EINVAL)
    return text


def _arguments(machine: BpfMachine, address: int, size: int) -> Sequence[int]:
    count, odd = divmod(size & U32, 8)
    if odd or count > _MOST_ARGUMENTS or (count and not address):
        raise FormatError(EINVAL)
    return struct.unpack(f"<{count}Q", machine.memory.read(address, 8 * count))
