"""Headers and sections of every class and byte order, held against pyelftools."""

import io
import struct

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given
from hypothesis import strategies as st
from needs import EXAMPLES
from processes import NATIVE, X86

from emu.errors import InputError
from emu.loaders.elf.reader import Elf


def with_names_alone(bits, order, machine, is_extended):
    """A null section and the table of names. `is_extended` moves their numbers into the first."""
    word, names = "Q" if bits == 64 else "I", b"\0.names\0"
    header = struct.Struct(f"{order}16sHHI3{word}I6H")
    row = struct.Struct(f"{order}II4{word}II2{word}")
    ident = b"\x7fELF" + bytes([bits // 32, 1 if order == "<" else 2, 1])
    sizes = header.size, 0, 0, row.size, *((0, 0xFFFF) if is_extended else (2, 1))
    return (
        header.pack(ident, 1, machine, 1, 0, 0, header.size + len(names), 0, *sizes)
        + names
        + row.pack(0, 0, 0, 0, 0, 2 * is_extended, is_extended, 0, 0, 0)
        + row.pack(1, 3, 2, 0x1000, header.size, len(names), 0, 7, 1, 0)
    )


def agree(data):
    ours, theirs = Elf(data), ELFFile(io.BytesIO(data))
    assert (ours.bits, ours.little_endian) == (theirs.elfclass, theirs.little_endian)
    assert "EM_" + ours.machine == theirs["e_machine"]
    keys = "sh_flags", "sh_addr", "sh_size", "sh_link", "sh_info"
    expected = [(s.name, *(s[key] for key in keys)) for s in theirs.iter_sections()]
    assert [(s.name, s.flags, s.address, s.size, s.link, s.info) for s in ours.sections] == expected


@given(
    st.sampled_from([32, 64]),
    st.sampled_from("<>"),
    st.sampled_from([0, 3, 62, 247]),
    st.booleans(),
)
def test_each_class_and_byte_order(bits, order, machine, is_extended):
    agree(with_names_alone(bits, order, machine, is_extended))


@pytest.mark.parametrize("path", [X86, NATIVE / "greet-aarch64", EXAMPLES / "gateway.bpf.o"])
def test_real_files(path):
    agree(path.read_bytes())


def test_a_file_cut_anywhere_says_so():
    data = with_names_alone(64, "<", 247, False)
    for size in range(4, len(data)):
        with pytest.raises(InputError, match="cut short"):
            Elf(data[:size]).section_named(".names")
