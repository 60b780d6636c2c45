"""BTF: names and sizes, typed values, and both sides of CO-RE."""

from contextlib import suppress

import loading
from mutations import damage

import emu
from emu.loaders.btf import values as btf_values
from emu.loaders.btf.reader import read_btf
from emu.loaders.core import relocations as core
from emu.loaders.elf.reader import Elf

mutate = damage

_OBJECTS = ("values.bpf.o", "values-big-endian.o", "core.bpf.o", "core_target.bpf.o", "maps.bpf.o")


def seeds():
    files = (Elf((loading.LOADING / name).read_bytes()) for name in _OBJECTS)
    return [bytes(file.section_named(".BTF").data) for file in files]


def check(data):
    btf, program = read_btf(data), loading.fixture("core.bpf.o")
    for type_id in range(len(btf)):
        with suppress(emu.Error):
            _use_type(btf, type_id, data)
    for ours, theirs in ((program.btf, btf), (btf, program.btf), (btf, None)):
        with suppress(emu.Error):
            for pc, patch in core.resolve(program.core_relocations, ours, theirs).items():
                with suppress(core.Unresolved):
                    core.apply_patch(loading.instruction(program, pc), patch)


def _use_type(btf, type_id, data):
    btf.type_name(type_id)
    for member in btf.members(type_id)[:4]:
        with suppress(emu.Error):
            btf_values.locate(btf, type_id, member.name)
    size = btf.size_of(type_id)
    if size < 1 << 12 or size > btf_values.MAX_VALUE_BYTES:
        btf_values.decode(btf, type_id, data[:size], exact=False)
        btf_values.encode(btf, type_id, btf_values.decode(btf, type_id, data[-size:][:size]))
