"""At -O0 a helper's number comes from a global, and the translator guesses it."""

import subprocess

import needs
import pytest

import emu
from emu.ebpf.helpers.registry import Helpers

SOURCE = """
static long (*loop)(unsigned, void *, void *, long) = (void *)181;
long (*either)(void) = (void *)8; /* bpf_get_smp_processor_id */

static long add(unsigned long n, long *sum) { *sum += n; return n == 70; }

__attribute__((section("xdp"))) int sums(void *context)
{
    long sum = 0, rounds = loop(100, add, &sum, 0);
    return sum * 1000 + rounds;
}

__attribute__((section("xdp"))) int asks(void *context) { return either(); }
"""
PACKET = bytes(64)


@pytest.fixture(scope="module")
def unoptimised(tmp_path_factory):
    path = tmp_path_factory.mktemp("unoptimised") / "it.o"
    command = [needs.program("clang-19"), "-O0", "-g", "-target", "bpf", "-xc", "-", "-c", "-o"]
    subprocess.run([*command, path], input=SOURCE, text=True, check=True)
    return path


def test_a_loop_calls_no_python_by_number(unoptimised, engine, monkeypatch):
    def refuse(self, number: int, a: int, b: int, c: int, d: int, e: int) -> int:
        raise AssertionError

    monkeypatch.setattr(Helpers, "call_by_number", refuse)
    session = emu.Session(unoptimised, engine=engine)
    assert session.run("sums", packet=PACKET).value == sum(range(71)) * 1000 + 71


def test_a_wrong_guess_calls_the_helper_that_the_global_names(unoptimised, engine):
    session = emu.Session(unoptimised, engine=engine)
    session.mock("bpf_get_smp_processor_id", lambda call: 3)
    session.mock("bpf_get_numa_node_id", lambda call: 4)
    assert session.run("asks", packet=PACKET).value == 3
    session.globals["either"] = 42
    assert session.run("asks", packet=PACKET).value == 4
