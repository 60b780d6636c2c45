"""Variables agree with what the test works out from the packet."""

import subprocess
import sysconfig
from contextlib import suppress

import pytest
from debugged import SOURCE, line_of, packet, record_gateway
from hypothesis import given, settings
from hypothesis import strategies as st
from needs import program

import emu


def little(data):
    return int.from_bytes(data, "little")


def recorded(source, flags, folder):
    (folder / "p.c").write_text(source)
    build = [program("clang-19"), "-target", "bpf", "-g", *flags.split(), "-c", "p.c", "-o", "p.o"]
    subprocess.run(build, cwd=folder, check=True)
    with emu.Session(folder / "p.o", trace=folder / "trace") as session:
        session.run("probe")
    return folder / "trace"


@pytest.fixture(scope="module", params=["-O0", "-O1", "-O2", "-O2 -gdwarf-4"])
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


def test_a_condition_sees_what_print_does(built):
    cursor, _ = built
    cursor.goto(4)
    shown = {}  # by position; the slots still hold what the last packet left
    while cursor.position.invocation == 4:
        if len(cursor.frames) == 1:
            with suppress(emu.Error):
                shown[cursor.position] = cursor.pc, cursor.evaluate("prefix.length").plain
        cursor.step("instruction")
    assert {value for _, value in shown.values()} == {None, 32}
    points = [cursor.break_at(pc, "prefix.length != 32") for pc, _ in shown.values()]
    cursor.goto(4)
    stops = []
    while (stop := cursor.resume()) and cursor.position.invocation == 4:
        stops.append(cursor.position)
        assert stop.problem in ("length is not set yet", "length is optimized out")
    for point in points:
        cursor.delete(point.number)
    assert stops == [position for position, (_, value) in shown.items() if value is None]


# Each variable gets one value, and each function is a way in which clang's DWARF misleads.
ONCE = """
#define ESCAPE(x) asm volatile("" :: "r"(&x) : "memory")
#define CALLED __attribute__((noinline))
long in[2] = { 0x1122334455667788, -3 }, out[2];
CALLED int odd_frame(short a) {
    char b = 7;
    int c = a + b;
    return c;
}
CALLED int unused_bytes(long d) {
    long e = d + 1;
    char never[24];
    if (e) return 1;
    return 0;
}
CALLED void fill(long *place) { *place = 77; }
CALLED void shared_place(void) {
    if (in[0]) {
        long f = 5;
        ESCAPE(f);
    }
    if (in[1]) {
        long g;
        fill(&g);
        ESCAPE(g);
    }
    long h = 6;
    ESCAPE(h);
}
CALLED void narrow_shift(void) {
    unsigned long i = (unsigned)in[0] / 32768;
    out[0] = in[0];
    int j = (signed char)in[0];
    out[1] += in[1];
}
CALLED void late_result(void) {
    long k = (unsigned)in[0] % 3;
    out[0] = in[1] + (char)in[0];
    out[1] += k;
}
__attribute__((section("kprobe/x"))) int probe(void *ctx) {
    shared_place(), narrow_shift(), late_result();
    return odd_frame(in[1]) + unused_bytes(in[1]);
}
"""


@pytest.mark.parametrize("flags", ["-O0", "-O1 -gdwarf-4", "-O2 -mcpu=v3"])
def test_what_clang_leaves_unsaid_gives_no_wrong_value(flags, tmp_path):
    wanted = {"a": -3, "b": 7, "c": 4, "d": -3, "e": -2, "f": 5, "g": 77, "h": 6}
    wanted |= {"i": 0x55667788 // 32768, "j": 0x88 - 256, "k": 0x55667788 % 3}
    seen = set()
    with emu.open_trace(recorded(ONCE, flags, tmp_path)).cursor() as cursor:
        while cursor.step("instruction").reason == "step":
            values = (v for frame in range(len(cursor.frames)) for v in cursor.variables(frame))
            seen |= {(v.name, v.plain) for v in values if v.name in wanted and v.is_whole}
    assert seen <= wanted.items()
    assert {name for name, _ in seen} >= (wanted.keys() if flags == "-O0" else {*"adfgh"})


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
    with emu.open_trace(recorded(CALLBACK, level, tmp_path)).cursor(engine=engine) as cursor:
        cursor.break_at("add", "i == 2")
        cursor.resume()
        assert [cursor.evaluate(name, 1).plain for name in ("sum", "name")] == [6, "emu"]
        assert cursor.origin("name", 1).call == "bpf_get_current_comm"
        assert cursor.origin("*sum").frames[0].function == "add"
