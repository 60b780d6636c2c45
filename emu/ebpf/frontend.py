"""Recognising, loading and assembling eBPF."""

from emu.errors import InputError, naming
from emu.instrument.guest import Program

_ELF = b"\x7fELF"
_EM_BPF = (b"\xf7\0", b"\0\xf7")  # in either byte order


def recognises(data: bytes, name: str) -> bool:
    if data.startswith(_ELF):
        return data[18:20] in _EM_BPF
    # Other guests' assembly names its ISA in a directive.
    return _is_assembly(name) and b".isa" not in data.lower()


def load(data: bytes, name: str, isa: str | None) -> Program:
    from emu.ebpf.image import describe_stream
    from emu.ebpf.program import BpfProgram

    if data.startswith(_ELF):
        from emu.loaders.bpf_object import read_object

        with naming(name):
            source = read_object(data)
        return BpfProgram(name, data, source, is_raw=False)
    return BpfProgram(name, data, describe_stream(_raw_code(data, name)), is_raw=True)


def assemble(text: str, name: str, isa: str | None) -> bytes:
    from emu.ebpf import assembler

    return assembler.assemble(text, name)


def _raw_code(data: bytes, name: str) -> bytes:
    from emu.loaders.hex_text import looks_like_hex, parse_hex

    if _is_assembly(name):
        data = assemble(data.decode("utf-8-sig", "replace"), name, None)
    elif looks_like_hex(data):
        with naming(name):
            data = parse_hex(data.decode("utf-8-sig", "replace"))
    if not data:
        raise InputError(f"{name}: has no instructions")
    return data


def _is_assembly(name: str) -> bool:
    return name.lower().endswith((".s", ".asm"))
