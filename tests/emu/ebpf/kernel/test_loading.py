"""What the loader's fixtures return when they run."""

import json

import needs
import pytest
from loading import COMPILED, CORE_RESULTS, LOADING

import emu
from emu.guests import load

FRAME = bytes(60)
TARGET = LOADING / "core_target.bpf.o"

LINUX_RUNS = [
    ("calls.bpf.o", "first", 1),
    ("calls.bpf.o", "second", 2),
    ("calls.bpf.o", "third", 3),
    ("calls.bpf.o", "sum", 21),
    ("calls.bpf.o", "sum_again", 21),
    ("calls.bpf.o", "callback", 10),
    ("globals.bpf.o", "by_addend", 22),
    ("globals.bpf.o", "by_symbol", 44),
    ("globals.bpf.o", "by_both", 77),
    ("globals.bpf.o", "from_bss", 1),
    ("globals.bpf.o", "from_config", 99),
    ("globals.bpf.o", "from_table", 11),
    ("globals.bpf.o", "two_literals", ord("l") << 8 | ord("r")),
    ("maps.bpf.o", "filled_slots", 0b0101),
    ("maps.bpf.o", "jump", 42),
    ("linked.o", "linked", 6430),
    ("compilers/clang-14-v1-g.o", "portable", 4321),
]
LIBBPF_REFUSES = [
    ("beside.bpf.o", "between", 107),
    ("pointers.bpf.o", "through_second", 20),
    ("pointers.bpf.o", "through_third", 40),
    ("pointers.bpf.o", "through_string", ord("e")),
    ("static_maps.bpf.o", "static_maps", 34),
    ("legacy.bpf.o", "entry", 42),
    ("externs.bpf.o", "guarded", 5),
]


def run(name, program, engine):
    return emu.Session(LOADING / name, engine=engine).run(program, packet=FRAME).value


def run_against_target(cli, program, engine):
    flags = "--prog", program, "--btf", TARGET, "--engine", engine, "--json"
    status, out, _ = cli("run", LOADING / "core.bpf.o", *flags)
    return status, json.loads(out)


@pytest.mark.parametrize(("name", "program", "expected"), LINUX_RUNS + LIBBPF_REFUSES)
def test_results(name, program, expected, engine):
    assert run(name, program, engine) == expected


@pytest.mark.parametrize(("name", "program", "expected"), LINUX_RUNS)
def test_linux_gives_the_same(name, program, expected):
    report = needs.kernel_run(LOADING / name, "--prog", program, "--packet", FRAME.hex())
    assert json.loads(report)["returns"] == {str(expected): 1}


@pytest.mark.parametrize("name", [name for name in COMPILED if "big-endian" not in name])
def test_every_compiler(name, engine):
    assert run(name, "portable", engine) == 4321


def test_a_big_endian_object_disassembles_alike_and_is_refused_by_name():
    big, little = (
        [ins.text for ins in load(LOADING / name).image.instructions]
        for name in ("compilers/big-endian.o", "compilers/clang-19-v3.o")
    )
    assert big == little != []
    with pytest.raises(emu.Error, match="big-endian"):
        run("compilers/big-endian.o", "portable", "python")


def test_assembly_with_one_bare_symbol(cli, engine):
    _, out, _ = cli("run", LOADING / "bare.o", "--type", "xdp", "--engine", engine, "--json")
    assert json.loads(out)["returns"] == {"42": 1}


def test_writing_a_constant_faults(engine):
    with pytest.raises(emu.Fault, match=r"read-only|constant"):
        run("globals.bpf.o", "write_constant", engine)


def test_core_against_the_objects_own_types(engine):
    session = emu.Session(LOADING / "core.bpf.o", engine=engine)
    for program, (expected, _) in CORE_RESULTS.items():
        assert session.run(program, packet=FRAME).value == expected, program


@pytest.mark.parametrize("program", CORE_RESULTS)
def test_core_against_a_target(cli, program, engine):
    _, report = run_against_target(cli, program, engine)
    assert report["returns"] == {str(CORE_RESULTS[program][1]): 1}


@pytest.mark.parametrize(
    ("program", "field"),
    [
        ("load_removed", "sample.removed"),
        ("load_widened", "sample.widened"),
        ("ambiguous_offset", "twin.field"),
    ],
)
def test_an_unresolved_relocation_faults_when_it_runs(cli, program, field, engine):
    status, report = run_against_target(cli, program, engine)
    assert status == 1
    assert field in report["fault"]
