import ctypes
import struct

import pytest
from loading import CORE_RESULTS, LOADING, fixture, instruction, within

from emu.errors import InputError
from emu.loaders.btf.reader import Kind
from emu.loaders.core.match import essential_name
from emu.loaders.core.relocations import (
    CoreRelocation,
    Fact,
    Patch,
    Resize,
    Unresolved,
    apply_patch,
    resolve,
)

# These compute their result from the patched value.
INDIRECT = {"huge_value", "guarded_enumerator", "load_narrowed"}


def patched(program, target="core_target.bpf.o"):
    """The first relocated instruction of a program, after patching."""
    description = fixture("core.bpf.o")
    patches = resolve(description.core_relocations, description.btf, target and fixture(target).btf)
    pc = within(description, program, patches)[0]
    return apply_patch(instruction(description, pc), patches[pc])


def immediate(raw):
    return struct.unpack_from("<I", raw, 4)[0]


@pytest.mark.parametrize("program", sorted(CORE_RESULTS.keys() - INDIRECT))
def test_each_kind_of_relocation(program):
    found = immediate(patched(program, None)), immediate(patched(program))
    assert found == CORE_RESULTS[program]


def test_the_fixture_holds_every_kind():
    assert {each.kind for each in fixture("core.bpf.o").core_relocations} == set(Fact)


def test_type_ids():
    ours, theirs = (
        fixture(name).btf.find("point", Kind.STRUCT).id
        for name in ("core.bpf.o", "core_target.bpf.o")
    )
    assert immediate(patched("local_id")) == immediate(patched("target_id", None)) == ours
    assert immediate(patched("target_id")) == theirs != ours


def test_a_64_bit_enumerator_fills_both_halves():
    assert struct.unpack("<4xI4xI", patched("huge_value")) == (0, 9)


def test_a_load_takes_the_size_of_the_targets_field():
    opcode, _, offset = struct.unpack_from("<BBh", patched("load_narrowed"))
    assert (opcode, offset) == (0x69, 10)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("load_removed", r"has no struct sample\.removed"),
        ("load_widened", "8 bytes in the target, not 4"),
        ("ambiguous_offset", r"more than one struct twin\.field"),
    ],
)
def test_unresolved_instructions_say_why(program, message):
    patched(program, None)
    with pytest.raises(Unresolved, match=message):
        patched(program)


@pytest.mark.parametrize(
    ("raw", "patch"),
    [
        ("9500000000000000", Patch(1)),
        ("6110000000000000", Patch(1 << 15)),
        ("7110000000000000", Patch(0, Resize(4, 8, None))),
    ],
)
def test_patches_that_do_not_fit_their_instruction(raw, patch):
    with pytest.raises(Unresolved):
        apply_patch(bytes.fromhex(raw), patch)


@pytest.mark.parametrize("access", ["", "0:x", "0:99", "0:0:0"])
def test_malformed_access_strings(access):
    btf = fixture("core.bpf.o").btf
    with pytest.raises(InputError, match="CO-RE relocation"):
        resolve([CoreRelocation(0, btf.find("point").id, access, Fact.FIELD_OFFSET)], btf, None)


def test_flavours():
    names = ["a___b", "a___b___c", "a____b", "___a", "a___", "a__b"]
    assert [essential_name(name) for name in names] == ["a", "a___b", *names[2:]]


class OpenOptions(ctypes.Structure):
    _fields_ = [("size", ctypes.c_size_t), ("unused", ctypes.c_char * 40), ("btf", ctypes.c_char_p)]


def test_libbpf_patches_the_same_bytes():
    try:
        libbpf = ctypes.CDLL("libbpf.so.1")
    except OSError:
        pytest.skip("libbpf is not installed")
    for name in ("object__open_file", "object__find_program_by_name", "program__insns"):
        getattr(libbpf, f"bpf_{name}").restype = ctypes.c_void_p
    options = OpenOptions(ctypes.sizeof(OpenOptions), b"", bytes(LOADING / "core_target.bpf.o"))
    path = bytes(LOADING / "core.bpf.o")
    loaded = ctypes.c_void_p(libbpf.bpf_object__open_file(path, ctypes.byref(options)))
    try:
        if libbpf.bpf_object__load(loaded) in (-1, -38):  # EPERM, ENOSYS
            pytest.skip("this machine cannot load eBPF")
        description = fixture("core.bpf.o")
        relocated = [each.pc for each in description.core_relocations]
        for function in description.functions:
            if function.name in (*CORE_RESULTS, "local_id", "target_id"):
                program = libbpf.bpf_object__find_program_by_name(loaded, function.name.encode())
                code = libbpf.bpf_program__insns(ctypes.c_void_p(program))
                offset = within(description, function.name, relocated)[0] - function.pc
                assert ctypes.string_at(code + offset, 16) == patched(function.name), function.name
    finally:
        libbpf.bpf_object__close(loaded)
