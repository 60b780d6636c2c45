"""Whole programs on the processor that borrows, and the one that does not."""

import subprocess

import needs
import pytest
from processes import X86, EachInstruction, built, run, single_steps, system_program

import emu
from emu.native.arch.x86_64.borrowing.host import host_can_lend
from emu.native.linux.state.isas import isa_named

pytestmark = pytest.mark.skipif(not host_can_lend(), reason="this machine is not x86-64-v3")


def native(program):
    done = subprocess.run([program], capture_output=True, timeout=20)
    return done.stdout, done.returncode


def test_vectors_survive_threads_signals_and_fork():
    program, each = built("vectors"), EachInstruction()
    plain, stepped = run(program, seed=1), run(program, seed=1, tools=[each])
    assert (plain.output, plain.value) == (stepped.output, stepped.value) == native(program)
    assert plain.value == 7 and each.finish() == {plain.instructions}


def test_a_trace_replays(cli, tmp_path):
    cli("run", "-o", tmp_path / "trace", "--", built("vectors"))
    (session,) = emu.replay(tmp_path / "trace", ["inscount"])
    assert session.report()["tools"]["inscount"]["instructions"] > 800_000


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("processor", ""),
        ("flush_to_zero", "-ffast-math"),
        ("x87_edges", "-frounding-math -fno-builtin"),
        ("substring_at_block_end", "-msse4.2"),
    ],
)
def test_shared_cases_give_their_native_output(name, flags, tmp_path):
    source, program = needs.shared(f"cases/linux/{name}.c"), tmp_path / name
    command = [system_program("gcc"), "-O1", *flags.split(), source, "-o", program, "-lm"]
    subprocess.run(command, check=True)
    outcome, (output, status) = run(program), native(program)
    assert outcome.output == output
    assert (128 - outcome.fault.status if outcome.fault else outcome.value) == status


@pytest.mark.parametrize("case", ["vex", "sine"])
def test_a_borrowed_instruction_counts_once(case):
    assert run(X86, case).instructions == single_steps(X86, case)


@pytest.mark.parametrize(
    ("code", "words"),
    [("c5f1fec2", "VEX-encoded"), ("d9fe", "transcendental"), ("660f3802c0", "horizontal sum")],
)
def test_the_first_releases_processor_refuses_them(code, words):
    _, _, operation = next(isa_named("x86-64", borrows=False).decode(bytes.fromhex(code), 0))
    assert words in operation.refusal("").reason


def test_a_users_own_unicorn_is_left_alone():
    run(X86, "vex")
    unicorn = needs.module("unicorn")
    cpu = unicorn.Uc(unicorn.UC_ARCH_X86, unicorn.UC_MODE_64)
    cpu.mem_map(0, 4096)
    cpu.mem_write(0, bytes.fromhex("c5f5fec2"))  # vpaddd ymm0, ymm1, ymm2
    with pytest.raises(unicorn.UcError, match="Invalid instruction"):
        cpu.emu_start(0, 4)


def test_wild_addresses_give_the_real_signals(cli):
    real = subprocess.run([built("wild")], capture_output=True, check=True).stdout
    assert run(built("wild")).output.splitlines() == real.splitlines()
    status = 128 - subprocess.run([built("wild"), "unhandled"], check=False).returncode
    assert cli("run", built("wild"), "unhandled")[0] == status == 135
