"""Programs' headers, functions and lines, held against pyelftools and binutils."""

import re
import struct
import subprocess
from itertools import pairwise

import needs
import pytest
from elftools.dwarf.callframe import FDE
from elftools.elf.elffile import ELFFile
from hypothesis import given, settings
from hypothesis import strategies as st
from processes import ISAS, NATIVE, X86, cases, guest, system_program

from emu.errors import InputError
from emu.loaders.dwarf.frames import frame_ranges
from emu.loaders.dwarf.functions import code_areas, find_functions
from emu.loaders.dwarf.source import SourceMap
from emu.loaders.elf.executable import Executable


def load(path):
    with open(path, "rb") as file:
        return Executable(file.read())


def output_of(name, *args):
    command = [needs.program(name), *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def patched(offset, data):
    whole = X86.read_bytes()
    return whole[:offset] + data + whole[offset + len(data) :]


@pytest.mark.parametrize("isa", ISAS)
def test_segments_and_functions(isa):
    file = load(cases(isa))
    with open(cases(isa), "rb") as stream:
        elf = ELFFile(stream)
        loads = [(s["p_vaddr"], s["p_memsz"]) for s in elf.iter_segments("PT_LOAD")]
        symbols = elf.get_section_by_name(".symtab").iter_symbols()
        named = {s.name: s["st_value"] for s in symbols if s["st_info"]["type"] == "STT_FUNC"}
        assert (file.isa, file.entry, file.interpreter) == (isa, elf["e_entry"], None)
    assert [(segment.address, segment.size) for segment in file.loads] == loads
    assert {function.name: function.address for function in find_functions(file)} == named


def test_a_stripped_programs_code_is_covered_once():
    file = load(system_program("ls"))
    functions = find_functions(file)
    assert sum(f.size for f in functions) == sum(size for _, _, size in code_areas(file))
    assert all(a.address + a.size <= b.address for a, b in pairwise(functions))
    with open(system_program("ls"), "rb") as stream:
        entries = ELFFile(stream).get_dwarf_info().EH_CFI_entries()
    frames = [(e["initial_location"], e["address_range"]) for e in entries if isinstance(e, FDE)]
    section = file.section_named(".eh_frame")
    assert list(frame_ranges(bytes(section.data), section.address)) == frames
    assert {start for start, _ in frames} <= {function.address for function in functions}


@pytest.mark.parametrize("flags", [(), ("-fcf-protection", "-Wl,-z,ibtplt")])
def test_linkage_stubs_are_named_as_objdump_names_them(flags):
    listing = output_of("objdump", "-d", guest(*flags))
    expected = {n: int(at, 16) for at, n in re.findall(r"^(\w+) <(\w+@plt)>:", listing, re.M)}
    functions = find_functions(load(guest(*flags)))
    assert {f.name: f.address for f in functions if f.name.endswith("@plt")} == expected != {}


def test_aarch64_linkage_stubs():
    stubs = [f for f in find_functions(load(NATIVE / "greet-aarch64")) if "@plt" in f.name]
    assert {"malloc@plt", "printf@plt", "exit@plt"} < {stub.name for stub in stubs}
    assert {stub.size for stub in stubs} == {16}


def test_the_best_known_name_comes_first_and_ifuncs_are_marked():
    functions = {function.name: function for function in find_functions(load(guest("-static")))}
    assert "__libc_malloc" in functions["malloc"].aliases
    assert (functions["strlen"].is_indirect, functions["malloc"].is_indirect) == (True, False)


def test_without_sections_the_segments_are_the_code():
    file = Executable(patched(40, struct.pack("<Q", 1 << 62)))
    assert [function.name for function in find_functions(file)][-1] == "_start"


@pytest.mark.parametrize("flags", [(), ("-gdwarf-4", "-O2"), ("-gz", "-ffunction-sections")])
def test_source_lines_are_those_of_addr2line(flags):
    file = load(guest(*flags))
    main = next(function for function in find_functions(file) if function.name == "main")
    addresses = range(main.address, main.address + main.size - 16, 7)
    expected = output_of("addr2line", "-e", guest(*flags), *map(hex, addresses)).splitlines()
    lines = map(SourceMap(file).line_at, addresses)
    assert [f"{line.file}:{line.line}" for line in lines] == [e.split()[0] for e in expected]
    assert SourceMap(file).line_at(file.entry) is None


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (X86.read_bytes()[:30], "cut short"),
        (X86.read_bytes()[:100], "cut short"),
        (X86.read_bytes()[:5000], "a segment lies past the end"),
        (patched(18, b"\3\0"), "a program for i386"),
        (patched(16, b"\1\0"), "link it first"),
        (patched(56, b"\xff\xff"), "more than 1024"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(data, words):
    with pytest.raises(InputError, match=words):
        Executable(data)


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(-11000, -1), st.integers(0, 255)), min_size=1, max_size=40))
def test_damaged_symbols_and_lines_do_no_harm(changes):
    data = bytearray(X86.read_bytes())
    for offset, byte in changes:
        data[offset] = byte
    file = Executable(bytes(data))
    lines, functions = SourceMap(file), find_functions(file)
    assert all(a.address + a.size <= b.address for a, b in pairwise(functions))
    assert all(line is None or line.line for line in (lines.line_at(f.address) for f in functions))


@given(st.binary(max_size=80))
def test_damaged_frames_end_the_list(data):
    assert len(list(frame_ranges(data, 0))) <= len(data) // 4
