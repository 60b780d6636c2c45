"""That emu is one kernel, Linux 7.3. Expected values are the kernel's or libbpf's.

`tests/fixtures/kernel/objects` and `newer` have more, with answers saved from the kernel.
"""

import functools
import gzip
import json
import struct
import subprocess
import sysconfig
from copy import copy
from pathlib import Path

import bpf_code as b
import needs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import emu
from emu.ebpf.runtime.distribution import SYMBOLS
from emu.loaders.btf.reader import Btf, Kind
from emu.loaders.capture.pcap import PcapWriter, read_capture

FOLDER = needs.FIXTURES / "linux"
EXTERNS = FOLDER / "externs.bpf.o"
SECOND, DAY = 10**9, 86_400 * 10**9
KERNELS_BTF = Path("/sys/kernel/btf/vmlinux")

# Each program of ../shared/cases/ebpf, with the kernel's answer on 64 zero bytes.
CASES = {
    "uptime": {"f": 1},
    "kconfig": {"test": 2},
    "weak_kfunc": {"t": 7},
    "version": {"version": 0x703, "odd_size": 0x3344, "folded": 0x4466},
    "dead_code": {"guarded": 2, "test": 2},
    "deep_calls": {"test": 78},
    "big_frame": {"test": 2},
    "unoptimised": {"f": 2},
    "load_acquire": {"test": 42},
    "map_fields": {"test": 123},
    "throw": {"f": 7},
    "arena": {"f": 7},
    "legacy_map_of_maps": {"t": 7},
}
FLAGS = {"unoptimised": "-g -O0 -mllvm -bpf-stack-size=4096", "legacy_map_of_maps": "-O2"}


@functools.cache
def compiled(source, flags):
    command = [needs.program("clang-19"), "-target", "bpf", "-mcpu=v3", "-c", source, "-o", "-"]
    command += [f"-I/usr/include/{sysconfig.get_config_var('MULTIARCH')}", *flags.split()]
    return emu.load(subprocess.run(command, capture_output=True, check=True).stdout)


@pytest.mark.parametrize("case", CASES)
def test_the_shared_cases(case, engine):
    program = compiled(needs.shared(f"cases/ebpf/{case}.bpf.c"), FLAGS.get(case, "-g -O2"))
    session, given = emu.Session(program, engine=engine), {"packet": bytes(64)}
    found = {name: session.run(name, **given if case != "arena" else {}) for name in CASES[case]}
    assert {name: run.value for name, run in found.items()} == CASES[case]


UNMODELLED = """
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>
struct bpf_map { void *ops; __u32 max_entries; long refcnt; } ACCESS;
typedef struct { char before[32]; long ops; } plain;
struct inner { __uint(type, 2); __uint(max_entries, 3); __type(key, int); __type(value, int); }
    table SEC(".maps");
struct { __uint(type, 12); __uint(max_entries, 1); __type(key, int);
    __array(values, struct inner); } outer SEC(".maps") = { .values = { &table } };
struct bpf_map *volatile kept;
static long each(struct bpf_map *map, int *key, int *value, long *n) { return !(*n = READ(map)); }
static __noinline long passed(struct bpf_map *map) { return READ(map); }
SEC("tc") int direct(void *ctx) { return READ((struct bpf_map *)&table); }
SEC("tc") int in_call(void *ctx) { return passed((void *)&table); }
SEC("tc") int inner(void *ctx) {
    struct bpf_map *map = bpf_map_lookup_elem(&outer, &(int){});
    return READ(map);
}
SEC("tc") int in_callback(void *ctx) {
    long n;
    bpf_for_each_map_elem(&table, each, &n, 0);
    return n;
}
SEC("tc") int probed(void *ctx) {
    long n = 0;
    kept = (void *)&table;
    bpf_probe_read_kernel(&n, 4, &READ(kept));
    return n;
}
"""


@pytest.mark.parametrize(
    ("flags", "field"),
    [
        ("-O2 -DREAD(m)=(m)->max_entries", None),
        ("-O2 -DREAD(m)=(m)->refcnt", "refcnt"),
        ("-O0 -DREAD(m)=((plain*)m)->ops", "ops"),
        ("-O2 -DREAD(m)=((plain*)m)->ops", "ops"),
    ],
)
def test_a_field_of_a_map_with_no_model_is_a_fault_that_names_it(flags, field, engine, tmp_path):
    (tmp_path / "p.c").write_text(UNMODELLED)
    access = "-g -DACCESS=__attribute__((preserve_access_index))"
    session = emu.Session(compiled(tmp_path / "p.c", f"{access} {flags}"), engine=engine)
    for name in ("direct", "in_call", "inner", "in_callback", "probed"):
        if field is None:
            assert session.run(name).value == 3
        else:
            with pytest.raises(emu.Fault, match=f"map table: the field {field} of struct bpf_map"):
                session.run(name)


def test_a_trace_of_revision_1_still_reads_such_a_field_as_zero(tmp_path):
    (tmp_path / "p.c").write_text(UNMODELLED)
    program = copy(compiled(tmp_path / "p.c", "-g -O2 -DACCESS= -DREAD(m)=(m)->refcnt"))
    program.revision = 1
    with emu.Session(program, trace=tmp_path / "trace") as session:
        session.run("direct")
    assert next(emu.replay(tmp_path / "trace")).report()["returns"] == {"0": 1}


def run_raw(code, engine, mem=b""):
    return emu.Session(code, isa="ebpf", engine=engine, tools=["inscount"]).run(mem=mem).value


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (b.mov(10, 0), "read-only"),
        (b.ins(0xFF), "not defined"),
        (b.ins(0x95, imm=1), "cannot have imm"),
        (b.jump(100), "lands on no instruction"),
        (b.branch(b.JEQ, 2, 0, -100), "lands on no instruction"),
        (b.call(100), "no function starts"),
    ],
)
def test_bad_code_faults_only_if_it_is_reached(bad, reason, engine):
    code = b.mov(0, 2) + b.branch(b.JEQ, 2, 0, 1) + bad + b.EXIT
    assert run_raw(code, engine) == 2
    with pytest.raises(emu.Fault, match=reason) as caught:
        run_raw(code, engine, b"x")
    assert caught.value.kind == "instruction"


@settings(max_examples=25)
@given(st.integers(1, 4096), st.integers(0, 4095), st.sampled_from(["sum", "register", "reversed"]))
def test_a_frame_covers_what_its_code_names(slots, part, way):
    first, rest = -8 * (part % slots), -8 * (slots - part % slots)
    add = b.ins(b.ALU64 | b.ADD | b.X, 3, 4)
    pointer = {
        "sum": b.copy(3, 10) + b.add(3, first),
        "register": b.copy(3, 10) + b.mov(4, first) + add,
        "reversed": b.copy(4, 10) + b.mov(3, first) + add,
    }[way]
    code = pointer + b.store_imm(8, 3, rest, 7) + b.load(8, 0, 3, rest) + b.EXIT
    assert run_raw(code, "python") == 7


def test_each_call_has_its_own_large_frame(engine):
    callee = b.store_imm(8, 10, -4000, 1) + b.EXIT
    caller = b.store_imm(8, 10, -4000, 5) + b.call(2) + b.load(8, 0, 10, -4000) + b.EXIT
    assert run_raw(caller + callee, engine) == 5


SWITCH = """
    .section "raw", "ax"
    .globl pick
pick:
    r0 = 0
again:
    r3 = *(u8 *)(r1 + 0)
    r1 += 1
    r3 <<= 3
    r2 = BPF.JT.0.0 ll
    r2 += r3
    r2 = *(u64 *)(r2 + 0)
    .8byte 0x020d # gotox r2
ten:
    r0 += 10
one:
    r0 += 1
    goto again
done:
    exit
    .section .jumptables, "", @progbits
BPF.JT.0.0:
    .quad done - pick, one - pick, ten - pick
    .size BPF.JT.0.0, 24
    .quad 8
"""


def test_jump_tables(engine):
    command = [needs.program("clang-19"), "-target", "bpf", "-xassembler", "-c", "-", "-o", "-"]
    data = subprocess.run(command, input=SWITCH.encode(), capture_output=True, check=True).stdout
    session = emu.Session(data, type="raw", engine=engine)
    assert session.run(mem=bytes([2, 1, 2, 0])).value == 23
    with pytest.raises(emu.Fault, match="no case"):
        session.run(mem=bytes([3]))


def test_a_loop_that_may_goto_ends_is_noted():
    session = emu.Session(b.ins(0xE5, offset=1) + b.jump(-2) + b.EXIT, isa="ebpf", engine="llvm")
    session.run(mem=b"")
    assert "may_goto ended a loop" in session.machine.notes[0]


def clock_of(session):
    return session.globals["now"]


def test_the_machine_has_been_up_for_a_day(engine):
    session = emu.Session(EXTERNS, engine=engine)
    session.run("clock")
    assert (clock_of(session), session.globals["jiffies"]) == (DAY, 86_400 * 250)


@pytest.mark.parametrize(
    ("time", "expected"), [("0", 0), ("5000", 5000), ("1e9", SECOND), ("1.5m", 90 * SECOND)]
)
def test_time_sets_the_clock(time, expected):
    session = emu.Session(EXTERNS)
    session.run_job("clock", time=time)
    assert clock_of(session) == expected


@pytest.mark.parametrize("time", ["-1", "soon", "5 years", "1e30"])
def test_bad_times(cli, time):
    status, _, err = cli("run", EXTERNS, "--prog", "clock", f"--time={time}")
    assert status == 2
    assert "nanoseconds" in err


@pytest.mark.parametrize(
    ("first", "time", "expected"),
    [(0, None, DAY), (20_000 * DAY, None, 20_000 * DAY), (20_000 * DAY, "2s", 2 * SECOND)],
)
def test_the_clock_follows_a_capture(tmp_path, engine, first, time, expected):
    with open(tmp_path / "in", "wb") as file:
        writer = PcapWriter(file)
        for later in (0, 7):
            writer.write(first + later, bytes(64))
    with emu.Session(EXTERNS, engine=engine, trace=tmp_path / "trace") as session:
        session.run_job("clock", pcap=tmp_path / "in", pcap_out=tmp_path / "out", time=time)
        assert clock_of(session) == expected + 7
        session.run("clock")
        assert clock_of(session) == expected + 1007
    with open(tmp_path / "out", "rb") as file:
        assert [at for batch in read_capture(file) for at, _ in batch.frames()] == [
            first,
            first + 7,
        ]
    (replayed,) = emu.replay(tmp_path / "trace")
    assert clock_of(replayed) == expected + 1007


def options(session):
    names = "BPF_SYSCALL KASAN NF_CONNTRACK VETH DEFAULT_TCP_CONG HZ OBSCURE"
    return [session.globals[f"CONFIG_{name}"] for name in names.split()]


def test_options_are_a_distributions_and_guesses_are_named(cli):
    assert options(emu.Session(EXTERNS)) == [True, False, "TRI_MODULE", ord("m"), "cub", 250, 0]
    run = ("run", EXTERNS, "--prog", "options", "--json", "--packet", "00" * 14)
    notes = " ".join(json.loads(cli(*run)[1])["notes"])
    assert ["CONFIG_OBSCURE" in notes, "obscure_counter" in notes] == [True, True]
    assert ["KASAN" in notes, "bpf_no_such" in notes] == [False, False]
    assert "CONFIG_OBSCURE" not in cli(*run, "--set", "CONFIG_OBSCURE=3")[1]


CONFIG = b"""#
# Linux/x86 Kernel Configuration
# CONFIG_BPF_SYSCALL is not set
CONFIG_KASAN=y
CONFIG_NF_CONNTRACK=y
CONFIG_DEFAULT_TCP_CONG="bbr"

CONFIG_HZ=1000
CONFIG_OBSCURE=0x10
"""


@pytest.mark.parametrize(
    "saved",
    [CONFIG, gzip.compress(CONFIG, mtime=0), CONFIG.replace(b"\n", b"\r\n")],
    ids=["plain", "gzip", "crlf"],
)
def test_a_real_config_replaces_the_defaults(tmp_path, saved):
    (path := tmp_path / "config").write_bytes(saved)
    with emu.Session(EXTERNS, kconfig=path, trace=tmp_path / "trace") as session:
        assert options(session) == [False, True, "TRI_YES", 0, "bbr", 1000, 16]
        session.run("clock")
        assert session.globals["jiffies"] == 86_400_000
        assert any("CONFIG_VETH" in note for note in session.machine.notes)
    path.unlink()
    (replayed,) = emu.replay(tmp_path / "trace")
    assert replayed.globals["jiffies"] == 86_400_000


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        (b"", "sets no option"),
        (b"CONFIG_A=y\nHZ=3", "line 2"),
        (gzip.compress(CONFIG)[:-20], "cut short"),
        (b'CONFIG_HZ="fast"', "cannot hold"),
        (b"CONFIG_VETH=300", "does not fit"),
    ],
    ids=range(5),
)
def test_bad_configs(config, reason):
    with pytest.raises(emu.InputError, match=reason):
        emu.Session(EXTERNS, kconfig=config)


def test_weak_symbols_exist_if_the_kernel_has_them(engine):
    session = emu.Session(EXTERNS, engine=engine)
    assert session.run("symbols").value == 0b011011
    session.mock("bpf_no_such", 0)
    assert session.run("symbols").value == 0b011111


def raw_btf(strings, *words, sizes=b""):
    types = struct.pack(f"<{len(words)}I", *words)
    places = 0, len(types), len(types) + len(sizes), len(strings), len(types), len(sizes)
    return struct.pack("<HBB7I", 0xEB9F, 1, 0, 32, *places) + types + sizes + strings


def test_weak_symbols_follow_the_given_btf():
    long, pointer = (0, Kind.INT << 24, 8, 64), (0, Kind.PTR << 24, 0)
    new = (0, Kind.FUNC_PROTO << 24 | 2, 2, 0, 1, 0, 2, 1, Kind.FUNC << 24, 3)
    counter = (18, Kind.VAR << 24, 1, 1)
    btf = raw_btf(b"\0bpf_obj_new_impl\0obscure_counter\0", *long, *pointer, *new, *counter)
    assert emu.Session(EXTERNS, btf=btf).run("symbols").value == 0b100001


def test_newer_kinds_of_btf_are_passed_over():
    locations = (0, 20 << 24 | 2, 8, 1, 5, 6, 0, 21 << 24 | 1, 0, 1, 0, 22 << 24 | 1, 0, 0, 2, 64)
    future, sizes = (0, 40 << 24 | 2, 0, 9, 9, 9), bytes(160) + bytes([4, 4, 0, 0])
    btf = Btf(raw_btf(b"\0last\0", *locations, *future, 1, Kind.FLOAT << 24, 4, sizes=sizes))
    assert [each.kind.name for each in btf][1:5] == ["LOC_PARAM", "LOC_PROTO", "LOCSEC", "UNKNOWN"]
    assert btf.find("last").id == 5


def test_the_kernel_has_each_kfunc_that_is_listed():
    if not (KERNELS_BTF.exists() and Path("/proc/sys/kernel/osrelease").read_text()[:4] == "7.3."):
        pytest.skip("this machine cannot load eBPF as Linux 7.3 does")
    names = Btf(KERNELS_BTF.read_bytes()).ids_by_name
    kfuncs = {name for name in SYMBOLS if name.startswith("bpf_") and not name.endswith("_fops")}
    assert kfuncs - names.keys() == set()


def test_type_is_only_for_programs_that_do_not_tell():
    session = emu.Session(EXTERNS, type="socket_filter")
    names = ("by_section", "by_parameter", "some_skb", "unknown")
    assert [session.run(name, packet=bytes(64)).value for name in names] == [64, 64, 50, 50]
    assert any("by_section is of type tc" in note for note in session.machine.notes)


def test_an_unoptimised_build_gives_the_same_answers(engine):
    """It calls each helper through a register, `bpf_tail_call` too."""
    source = needs.FIXTURES / "engine/calls.bpf.c"
    session = emu.Session(compiled(source, FLAGS["unoptimised"]), engine=engine)
    assert (session.run("again").value, session.globals["visits"]) == (7, 34)
    assert session.run("empty_slot").value == 9
