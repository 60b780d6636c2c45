"""Lines and inlined calls, held against llvm-symbolizer."""

import contextlib
import functools
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import needs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from processes import guest, run, sysroot, system_program

import emu
from emu.loaders.dwarf import rows
from emu.loaders.dwarf.sections import DAMAGE
from emu.loaders.dwarf.source import SourceMap
from emu.loaders.elf.mangling import demangle, without_parameters
from emu.loaders.elf.reader import Elf

GATEWAY = needs.EXAMPLES / "gateway.bpf.o"
COMPILERS = needs.FIXTURES / "loading" / "compilers"
LIBC = Path("/usr/lib/x86_64-linux-gnu/libc.so.6")
scratch = functools.cache(tempfile.TemporaryDirectory)


@functools.cache
def shapes(compiler="g++", *flags):
    path = Path(tempfile.mkdtemp(dir=scratch().name)) / "shapes"
    source = needs.FIXTURES / "source" / "shapes.cpp"
    subprocess.run([system_program(compiler), "-O2", "-g", *flags, source, "-o", path], check=True)
    return path


def place(file, line, column):
    return (os.path.normpath(file), line, column) if line else None


def symbolized(path, addresses):
    """For each address: the inlined functions' names, and the place in each function."""
    command = [needs.program("llvm-symbolizer-19"), "--output-style=JSON", f"--obj={path}"]
    asked = "\n".join(map(hex, addresses))
    lines = subprocess.run(command, input=asked, capture_output=True, text=True, check=True).stdout
    return [
        (
            [frame["FunctionName"] for frame in frames[:-1]],
            [place(frame["FileName"], frame["Line"], frame["Column"]) for frame in frames],
        )
        for frames in (json.loads(line)["Symbol"] for line in lines.splitlines())
    ]


def chain(ins):
    lines = [ins.source, *(call.call for call in ins.inlined)]
    return [call.name for call in ins.inlined], [line and place(*line[:3]) for line in lines]


@settings(max_examples=60)
@given(st.lists(st.integers(0, 14) | st.integers(0, 255), max_size=60).map(bytes), st.booleans())
def test_any_line_program_runs_alike_in_native_code(program, is_little_endian):
    def outcome(way):
        table = rows.Rows()
        table.is_little_endian, table.operand_counts = is_little_endian, bytes([0, 1] * 6 + [2])
        table.instruction_size, table.line_base, table.line_range = 4, -5, 14
        with pytest.MonkeyPatch.context() as patch, contextlib.suppress(*DAMAGE):
            patch.setattr(rows, "_run_when_hot", way)
            return list(table.read(program, 0, len(program))), [*table.addresses, *table.places]

    assert outcome(emu.jit.native(rows._run)) == outcome(rows._run)


def assert_agrees(path, instructions, depth):
    found = list(map(chain, instructions))
    assert found == symbolized(path, [ins.pc for ins in instructions])
    assert max(len(names) for names, _ in found) >= depth


@pytest.mark.parametrize(
    "build", [("g++",), ("g++", "-gdwarf-4", "-gz"), ("clang++-19", "-ffunction-sections")]
)
def test_a_c_plus_plus_program(build):
    assert_agrees(shapes(*build), list(emu.load(shapes(*build)).image.instructions), 4)


def test_the_gateway(tmp_path):
    """Every section starts at 0, so the symbolizer is given a copy in which they do not."""
    image, moved = emu.load(GATEWAY).image, tmp_path / "moved.o"
    data, file = bytearray(GATEWAY.read_bytes()), Elf(GATEWAY.read_bytes())
    for section in image.sections:
        header = file.header.sections_offset + 64 * file.section_named(section.name).number
        data[header + 16 : header + 24] = section.pc.to_bytes(8, "little")
    moved.write_bytes(data)
    found = list(map(chain, image.instructions))
    expected = symbolized(moved, [ins.pc for ins in image.instructions])
    # The innermost line is BTF's.
    assert [(n, at[1:]) for n, at in found] == [(n, at[1:]) for n, at in expected]
    assert any(names for names, _ in found)


def test_libc_s_debug_file_is_found_by_build_id():
    system_program("ls")
    image = emu.load(LIBC).image
    if not image.find_routine("_int_malloc"):
        pytest.skip("libc6-dbg is not installed")
    routines = map(image.find_routine, ("malloc", "_int_free", "getenv", "qsort_r"))
    assert_agrees(LIBC, [ins for r in routines for ins in r.instructions], 2)


def test_a_debug_link_leads_to_the_file_of_the_same_build_alone(tmp_path):
    program, debug = tmp_path / "shapes", tmp_path / "shapes.debug"
    objcopy = needs.program("objcopy")
    subprocess.run([objcopy, "--only-keep-debug", shapes(), debug], check=True)
    subprocess.run([objcopy, "-S", f"--add-gnu-debuglink={debug}", shapes(), program], check=True)
    whole, stripped = (emu.load(p).image.find_routine("shapes::total") for p in (shapes(), program))
    assert list(map(chain, stripped.instructions)) == list(map(chain, whole.instructions))
    shutil.copy(shapes("g++", "-gdwarf-4", "-gz"), debug)
    assert emu.load(program).image.source_at(whole.pc) is None


def test_entries_that_dwz_moved_to_a_shared_file(tmp_path):
    copies = [shutil.copy(shapes(), tmp_path / name) for name in ("one", "two")]
    subprocess.run([needs.program("dwz"), "-m", "common", "one", "two"], cwd=tmp_path, check=True)
    whole, packed = (list(emu.load(path).image.instructions) for path in (shapes(), copies[0]))
    assert [ins.inlined for ins in packed] == [ins.inlined for ins in whole]


def test_gcc_s_ebpf_has_lines_from_dwarf(tmp_path):
    text = (COMPILERS / "portable.c").read_text().splitlines()
    command = [needs.program("bpf-gcc"), "-O2", "-g", "-c", COMPILERS / "portable.c"]
    subprocess.run([*command, "-o", tmp_path / "gcc.o"], check=True)
    for routine in emu.load(tmp_path / "gcc.o").image.routines:
        assert routine.source.file.endswith("portable.c")
        assert routine.name in "".join(text[max(routine.source.line - 3, 0) : routine.source.line])


def test_a_fault_shows_the_inlined_function_under_its_caller():
    fault = run(shapes(), "crash").fault
    assert re.search(
        r"in peek, inlined at \w+ \(.*shapes.cpp:11\)\n"
        r"  called from shapes::total\(shapes::Box\*, int, int const\*\) at \w+ \(.*:15\)\n",
        str(fault),
    )
    assert fault.as_data()["call_stack"][0]["inlined"][0]["name"] == "peek"


@pytest.mark.parametrize(
    ("symbol", "name", "short"),
    [
        ("_ZNK6shapes3Box4areaEv", "shapes::Box::area() const", "shapes::Box::area"),
        ("_Z1fPFviE", "f(void (*)(int))", "f"),
        ("_Z1fv.cold", "f() (.cold)", "f() (.cold)"),
        ("_Znwm@plt", "operator new(unsigned long)@plt", "operator new@plt"),
        ("_RNvCs1234_4demo4main", "demo::main", "demo::main"),
        (
            "_ZN30_$LT$T$u20$as$u20$a..Thing$GT$3fmt17h0123456789abcdefE",
            "<T as a::Thing>::fmt",
            None,
        ),
        ("_Zebra", "_Zebra", None),
    ],
)
def test_demangling(symbol, name, short):
    assert (demangle(symbol), without_parameters(name)) == (name, short or name)


def test_an_ifunc_s_name_leads_to_the_code_that_ran(monkeypatch):
    monkeypatch.setenv("EMU_DEBUG_PATH", "")
    ran = run(guest(), "length", "eleven-long", tools=["itrace:routine=strlen,last=1"])
    assert ran.report["tools"]["itrace"]["last"][0]["routine"].startswith("strlen_")


def test_an_aarch64_ifunc_s_implementations():
    strlen = emu.load(sysroot() / "lib" / "libc.so.6").image.find_routine("strlen")
    assert len(strlen.implementations) > 1
    assert all(r.name.startswith("strlen_") for r in strlen.implementations)


@settings(max_examples=150)
@given(st.data())
def test_damage_reads_as_absence(data):
    whole = bytearray(GATEWAY.read_bytes())
    names = [f".debug_{name}" for name in ("info", "abbrev", "line", "rnglists", "addr")]
    section = bytes(Elf(bytes(whole)).section_named(data.draw(st.sampled_from(names))).data)
    changes = st.tuples(st.integers(0, len(section) - 1), st.integers(0, 255))
    start = whole.index(section)
    for offset, byte in data.draw(st.lists(changes, min_size=1, max_size=6)):
        whole[start + offset] = byte
    source = SourceMap(Elf(bytes(whole)), bases={0: 0})
    for address in range(0, 1200, 40):
        lines = [source.line_at(address), *(call.call for call in source.inlined_at(address))]
        assert all(line is None or line.line > 0 for line in lines)
