"""Recognising, loading and assembling eBPF."""

import re

from emu.errors import InputError, naming
from emu.instrument.guest import Program

_ELF = b"\x7fELF"
_SERVED = b"\0served bpf()"  # stands for the file in a trace; it is no whole number of slots
_EM_BPF = (b"\xf7\0", b"\0\xf7")  # in either byte order


def recognises(data: bytes, name: str) -> bool:
    if data.startswith(_ELF):
        return data[18:20] in _EM_BPF
    # Other guests' assembly names its ISA in a directive.
    return _is_assembly(name) and not re.search(rb"(?im)^(?:\xef\xbb\xbf)?[ \t]*\.isa\s", data)


def load(data: bytes, name: str, isa: str | None) -> Program:
    from emu.ebpf.isa.image import describe_stream
    from emu.ebpf.program import BpfProgram
    from emu.ebpf.runtime.code import check_code_size

    if data == _SERVED:
        return serving(name)
    code = data if data.startswith(_ELF) else _from_text(data, name)
    if not code:
        raise InputError(f"{name}: has no instructions")
    if not code.startswith(_ELF):
        check_code_size(name, len(code))
        return BpfProgram(name, data, describe_stream(code), is_raw=True)
    from emu.loaders.bpf.reader import read_object

    with naming(name):
        source = read_object(code)
    return BpfProgram(name, data, source, is_raw=False)


def serving(name: str) -> Program:
    """A kernel with nothing loaded, whose job is to answer the bpf() calls of a command."""
    from emu.ebpf.served import ServedProgram

    return ServedProgram(name, _SERVED)


def assemble(text: str, name: str, isa: str | None) -> bytes:
    from emu.ebpf.asm import assembler

    return assembler.assemble(text, name)


def _from_text(data: bytes, name: str) -> bytes:
    """The bytes that assembly or hex stands for. Anything else stands for itself."""
    from emu.loaders.hex.text import looks_like_hex, parse_hex

    if _is_assembly(name):
        from emu.ebpf.asm.assembler import assemble_program

        return assemble_program(data.decode("utf-8-sig", "replace"), name)
    with naming(name):
        return parse_hex(data.decode("utf-8-sig", "replace")) if looks_like_hex(data) else data


def _is_assembly(name: str) -> bool:
    return name.lower().endswith((".s", ".asm"))
