"""Variables agree with what the test works out from the packet."""

import subprocess
import sysconfig

import pytest
from debugged import SOURCE, line_of, packet, record_gateway
from hypothesis import given, settings
from hypothesis import strategies as st
from needs import program

import emu


def little(data):
    return int.from_bytes(data, "little")


@pytest.fixture(scope="module", params=["-O0", "-O2", "-O2 -gdwarf-4"])
def built(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("variables")
    headers = f"-I/usr/include/{sysconfig.get_config_var('MULTIARCH')}"
    flags = ["-target", "bpf", "-g", *request.param.split(), headers]
    subprocess.run([program("clang-19"), *flags, "-c", SOURCE, "-o", folder / "g.o"], check=True)
    with emu.open_trace(record_gateway(folder, folder / "g.o", 8)).cursor() as cursor:
        yield cursor, request.param


def test_a_variable_is_right_or_says_that_it_has_no_value(built):
    cursor, flags = built
    is_optimised = flags != "-O0"
    sent, seen = packet(5), set()
    cursor.goto(5)
    while cursor.position.invocation == 5:
        start = cursor.state.inspector.packet()[0]
        wanted = {"data": start, "end": start + len(sent), "type": start + 12, "ip": start + 14}
        wanted |= {"ports": start + 34, "plain": 1, "block": 0, "usage": 0}
        wanted["prefix"] = {"length": 32, "address": little(sent[26:30])}
        wanted["first"] = {"packets": 1, "bytes": len(sent)}  # which shares its place with prefix
        if "dwarf-4" in flags:
            del wanted["plain"]  # clang itself describes the wrong bit there
        for value in cursor.variables(len(cursor.frames) - 1):
            found, right = value.plain, wanted.get(value.name)
            if isinstance(right, dict):
                assert all(found[field] in (None, right[field]) for field in right), value.name
            elif right is not None:
                assert found in (None, right), (value.name, cursor.position)
            seen |= {value.name} if found == right else set()
        cursor.step("instruction")
    assert seen >= ({"prefix", "first", "ip"} if is_optimised else wanted.keys())


def test_going_back_to_a_line_shows_that_packet(built):
    cursor, flags = built
    is_optimised = flags != "-O0"
    cursor.goto(7)
    point = cursor.break_at(f"gateway.bpf.c:{line_of('(&blocked, &prefix)')}")
    cursor.resume(reverse=True)
    cursor.delete(point.number)
    address = little(packet(6)[26:30])
    assert str(cursor.evaluate("prefix")) == f"{{length = 32, address = {address} (192.0.2.6)}}"
    ip = f"((struct iphdr *){cursor.state.inspector.packet()[0] + 14})" if is_optimised else "ip"
    assert [int(cursor.evaluate(f"{ip}->{f}")) for f in ("ttl", "version", "ihl")] == [8, 4, 5]
    assert int(cursor.evaluate("tunnelled_port")) == 443
    assert str(cursor.evaluate("usage")) == ("<optimized out>" if is_optimised else "<not set yet>")


def test_expressions_are_c_and_a_wrong_one_is_an_error(gateway):
    words = ["ctx", "flows", "$r1", "1", "0", "char", "data", '"x"', *"()[]*&-.!/%<", "->", "<<"]

    @settings(max_examples=200, deadline=None, derandomize=True)
    @given(st.lists(st.sampled_from(words), max_size=7))
    def check(tokens):
        try:
            assert str(cursor.evaluate(" ".join(tokens)))
        except emu.Error as error:
            assert str(error)

    sums = {"1 + 2 * 3": 7, "-7 / 2": -3, "-7 % 2": -1, "(u32)1 > -1": 0, "(char)0x1ff": -1}
    sums |= {"0 && 1 / 0": 0, "1 << 4 | 010": 24, "(int *)8 + 1": 12, "&backends[3] - backends": 3}
    with emu.open_trace(gateway).cursor() as cursor:
        assert {text: int(cursor.evaluate(text)) for text in sums} == sums
        check()


CALLBACK = """
static long (*get_comm)(void *, int) = (void *)16;
static long (*loop)(int, void *, void *, long) = (void *)181;
static int add(int i, int *sum) { static int calls; calls++; *sum += i; return 0; }
__attribute__((section("kprobe/x"))) int probe(void *ctx) {
    int sum = 5; char name[16];
    get_comm(name, 16);
    loop(3, add, &sum, 0);
    return sum + name[0];
}
"""


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_helpers_and_callbacks_set_variables(level, tmp_path, engine):
    """At -O0, helpers are called through a register."""
    (tmp_path / "p.c").write_text(CALLBACK)
    build = [program("clang-19"), "-target", "bpf", "-g", level, "-c", "p.c", "-o", "p.o"]
    subprocess.run(build, cwd=tmp_path, check=True)
    with emu.Session(tmp_path / "p.o", trace=tmp_path / "trace") as session:
        session.run()
    with emu.open_trace(tmp_path / "trace").cursor(engine=engine) as cursor:
        cursor.break_at("add", "i == 2")
        cursor.resume()
        assert [cursor.evaluate(name, 1).plain for name in ("sum", "name")] == [6, "emu"]
        assert cursor.origin("name", 1).call == "bpf_get_current_comm"
        assert cursor.origin("*sum").frames[0].function == "add"
