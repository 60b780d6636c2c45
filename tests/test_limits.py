"""The table of docs/limits.md, and that each refusal in it is quick and takes little memory."""

import gzip
import importlib
import json
import re
import struct
import subprocess
import sys

import bpf_code as b
import captures
import msgpack
import pytest
import shaders
import traces
import zstandard
from btf_builder import BtfBuilder
from needs import EXAMPLES, FIXTURES, ROOT

import emu
from emu.ebpf.asm.assembler import assemble_program
from emu.loaders.btf.reader import Kind

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
PAGE = (ROOT / "docs/limits.md").read_text()
ROWS = re.findall(r"^\| .+ \| ([\d,]+) ?(\wiB)? \| (.+) \| `([\w.]+)` \|$", PAGE, re.M)
XDP = EXAMPLES / "firewall" / "firewall.bpf.o"
NATIVE = FIXTURES / "native" / "greet-aarch64"

# A case is a command line, or else Python. Each prints its status and message as a line of JSON.
CHILD = """
import gc, io, json, os, resource, sys
from contextlib import redirect_stderr, redirect_stdout
import emu
from emu.cli.main import run

cap, cases = json.load(sys.stdin)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
for case in cases:
    gc.collect()  # the cap is for each case
    with redirect_stderr(io.StringIO()) as message, redirect_stdout(open(os.devnull, "w")):
        try:
            status = run(case) if isinstance(case, list) else exec(case)
        except emu.Error as error:
            status = print(error, file=sys.stderr) or 2
    print(json.dumps([status, message.getvalue()[:1000]]))
"""


def constant(name):
    module, _, attribute = name.rpartition(".")
    return getattr(importlib.import_module(f"emu.{module}"), attribute)


def test_the_table_agrees_with_the_constants():
    units = {"": 1, "KiB": KIB, "MiB": MIB, "GiB": GIB}
    stated = {name: int(number.replace(",", "")) * units[unit] for number, unit, _, name in ROWS}
    assert len(stated) == len(re.findall(r"\| `[\w.]+` \|$", PAGE, re.M))
    assert stated == {name: constant(name) for name in stated}


def test_every_refusal_in_the_table_has_a_case():
    tested = set(re.findall(r'^ +"([\w.]+)": ', (ROOT / "tests/test_limits.py").read_text(), re.M))
    assert {name for _, _, past, name in ROWS if past == "Refused"} <= tested


@pytest.fixture
def file(tmp_path):
    """Write a new file. `size` lengthens it with a hole."""

    def write(data=b"", suffix="", size=None):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}{suffix}"
        with path.open("wb") as out:
            out.write(data.encode() if isinstance(data, str) else data)
            out.truncate(size)
        return path

    return write


def check_refused(cases, cap=400 * MIB):
    """`cases` has, for each limit, words of its message and what passes it."""
    jobs = [job if isinstance(job, str) else list(map(str, job)) for _, job in cases.values()]
    done = subprocess.run(
        [sys.executable, "-c", CHILD], input=json.dumps([cap, jobs]), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    answers = map(json.loads, done.stdout.splitlines())
    for (limit, (words, _)), (status, message) in zip(cases.items(), answers, strict=True):
        assert status == 2 and words in message and "Traceback" not in message, (limit, message)


def bpf_object(more):
    return assemble_program(f'.section xdp,"ax"\nr0 = 0\nexit\n{more}', "limits.s")


def with_maps(count, definition):
    maps = "".join(f".globl m{n}\nm{n}: .long {definition}, 0\n" for n in range(count))
    return bpf_object(f'.section maps,"aw"\n{maps}')


def with_typed_global(types, type_id):
    types.add(Kind.VAR, "value", type_id, 1)
    listed = ",".join(map(str, types.data()))
    variable = ".data\n.globl value\nvalue: .quad 0\n.size value, 8"
    return bpf_object(f"{variable}\n.section .BTF\n.byte {listed}")


def test_files(file):
    dump = "00000000  00 00 00 00 00 00 00 00  |........|\n*\nf0000000\n"
    record = captures.pcap([]) + struct.pack("<4I", 0, 0, GIB, GIB)
    bomb = gzip.compress(record) + gzip.compress(bytes(MIB)) * 1024
    interfaces = captures.section() + captures.interface() * 65_537
    run, deep = ["run", XDP], "[" * 151 + "]" * 151
    cases = {
        "files.MAX_FILE_BYTES": ("512 MiB", ["info", file(size=512 * MIB + 1)]),
        "loaders.hex.text.MAX_HEX_CHARACTERS": (
            "16 MiB",
            ["dis", "--isa=ebpf", file("00 " * 6 * MIB)],
        ),
        "loaders.hex.dumps.MAX_DUMP_BYTES": ("64 MiB", [*run, "--packet", dump]),
        "ebpf.api.maps.syntax.MAX_MAPS_FILE_BYTES": (
            "256 MiB",
            [*run, "--maps", file(size=GIB)],
        ),
        "ebpf.runtime.values.MAX_JSON_NESTING": ("150 levels", [*run, "--maps", file(deep)]),
        "the same in a flag": ("150 levels", [*run, f"--ctx=rx_queue_index={deep}"]),
        "loaders.capture.source.MAX_RECORD_BYTES": ("1 MiB", [*run, "--pcap", file(bomb)]),
        "loaders.capture.pcapng.MAX_INTERFACES": ("65,536", [*run, "--pcap", file(interfaces)]),
        "loaders.bpf.kconfig.MAX_CONFIG_BYTES": (
            "16 MiB",
            [*run, "--kconfig", file(gzip.compress(bytes(17 * MIB)))],
        ),
        "cli.asm.MAX_SOURCE_BYTES": ("128 MiB", ["asm", "/dev/zero"]),
        "ebpf.asm.text.MAX_LINE_CHARACTERS": ("1,048,576", ["asm", file("r" * 2 * MIB)]),
        "ebpf.asm.unit.MAX_ASSEMBLED_BYTES": (
            "64 MiB",
            ["asm", file(".zero 40000000\n" * 99)],
        ),
        "ebpf.asm.unit.MAX_SECTIONS": (
            "10,000",
            ["asm", file("".join(f".section s{n}\n" for n in range(10_001)))],
        ),
        "one directive": ("67108864", ["asm", file(f".zero {1 << 40}")]),
    }
    check_refused(cases)


def test_ebpf(file):
    bss = bpf_object(".bss\n.globl big\nbig: .zero 12345\n")
    huge_bss = bss.replace(struct.pack("<Q", 12345), struct.pack("<Q", 1 << 40))
    session = f"session = emu.Session({str(XDP)!r})\n"
    cases = {
        "ebpf.runtime.code.MAX_INSTRUCTIONS": (
            "2,000,000",
            ["dis", "--isa=ebpf", file(b.EXIT, size=8 * 2_000_001)],
        ),
        "ebpf.runtime.packet.MAX_PACKET_BYTES": (
            "256 KiB",
            ["run", XDP, "--packet", "00" * 257 * KIB],
        ),
        "ebpf.runtime.memory.MAX_OBJECT_BYTES": ("255 MiB", ["run", file(huge_bss)]),
        "ebpf.runtime.memory.SPACE_MASK": (
            "65,535",
            ["run", file(with_maps(33_000, "2, 4, 4, 1"))],
        ),
        "ebpf.model.tasks.MAX_TASKS": ("4,096", f"{session}while True: session.kernel.new_task()"),
        "ebpf.model.memory.MAX_ARENA_BYTES": (
            "64 MiB",
            f"{session}while True: session.kernel.place(bytes({8 * MIB}))",
        ),
        "instrument.storage.MAX_CAPACITY": (
            "16777216",
            "emu.Tool().buffer(print, capacity=1 << 40)",
        ),
    }
    check_refused(cases)


def test_guest_memory(file):
    arrays = file(with_maps(1000, "2, 4, 32, 1000000"))
    cases = {
        "ebpf.runtime.memory.MAX_GUEST_BYTES": ("2 GiB", ["run", arrays]),
    }
    check_refused(cases, cap=2 * GIB + 400 * MIB)  # arrays reserve their memory, but touch none


def test_btf(file):
    def shown(build, flag="--show-maps"):
        types = BtfBuilder()
        return ["run", flag, file(with_typed_global(types, build(types, types.integer())))]

    def nested(types, inner, copies, depth):
        for _ in range(depth):
            inner = types.struct("", 4, [("" if copies > 1 else "inner", inner, 0)] * copies)
        return inner

    def repeated(types, integer):
        return nested(types, types.struct("", 4, [("field", integer, 0)]), 2, 40)

    many = BtfBuilder()
    many.words = [0, Kind.PTR << 24, 0] * (MIB + 1)
    locks = BtfBuilder()
    row = locks.array(locks.struct("bpf_spin_lock", 4, []), 12)
    pair = [("key", locks.integer(), 0), ("value", locks.struct("", 48, [("locks", row, 0)]), 32)]
    locks.struct("____btf_map_m", 52, pair)
    locked = '.section maps,"aw"\n.globl m\nm: .long 1, 4, 48, 1, 0\n.section .BTF\n.byte '
    cases = {
        "loaders.btf.reader.MAX_BTF_TYPES": (
            "1,048,576",
            ["run", FIXTURES / "loading" / "core.bpf.o", "--btf", file(many.data())],
        ),
        "loaders.btf.reader.MAX_BTF_NESTING": (
            "64 deep",
            shown(lambda t, int_: nested(t, int_, 1, 2000)),
        ),
        "loaders.btf.reader.MAX_REPEATED_MEMBERS": ("65,536", shown(repeated)),
        "loaders.btf.values.MAX_VALUE_BYTES": (
            "16 MiB",
            shown(lambda t, int_: t.array(int_, GIB), "--set=value=[1]"),
        ),
        "ebpf.maps.opaque.MAX_OPAQUE_FIELDS": (
            "more than 11",
            ["run", file(bpf_object(locked + ",".join(map(str, locks.data()))))],
        ),
    }
    check_refused(cases)


def test_a_huge_global_is_not_spelled_out(file, cli):
    types = BtfBuilder()
    path = file(with_typed_global(types, types.array(types.integer(), MIB)))
    status, out, _ = cli("run", "--show-maps", "--json", path)
    assert (status, json.loads(out)["globals"]) == (
        0,
        {"value": "(4,194,304 bytes, too many to show)"},
    )


def test_shaders(file):
    stop = b"\x0e\0\0\0"
    stages = shaders.archive({"__compute": shaders.stage(stop) * 4097})
    symbols = shaders.macho([("__text", stop)], [(f"s{n}", 0) for n in range(65_537)])
    slices = shaders.fat([(shaders.APPLE_GPU, shaders.G16P, b"")] * 65)
    cases = {
        "agx.frontend.MAX_CODE_BYTES": ("16 MiB", ["dis", "--isa=m4", file(size=16 * MIB + 2)]),
        "loaders.metal.macho.MAX_SLICES": ("limit is 64", ["dis", file(slices)]),
        "loaders.metal.macho.MAX_SECTIONS": (
            "255",
            ["dis", file(shaders.macho([("s", b"")] * 256))],
        ),
        "loaders.metal.archive.MAX_STAGES": ("4096", ["dis", file(stages)]),
        "loaders.metal.archive.MAX_SYMBOLS": ("65536", ["dis", file(symbols)]),
    }
    check_refused(cases)


def test_linux_programs(file):
    data = NATIVE.read_bytes()
    headers = data[:56] + struct.pack("<H", 1025) + data[58:]
    far = bytearray(data)
    loads = [at for at in range(64, 64 + 56 * data[56], 56) if data[at : at + 4] == b"\1\0\0\0"]
    struct.pack_into("<Q", far, loads[-1] + 40, 1 << 47)  # its size in memory
    cases = {
        "loaders.elf.executable.MAX_SEGMENTS": ("1024", ["info", file(headers, size=MIB)]),
        "native.engine.hooks.layout.MAX_ADDRESS": ("128 TiB that a guest has", ["run", file(far)]),
        "native.linux.state.startup.MAX_ARGUMENT_BYTES": (
            "2 MiB",
            ["run", FIXTURES / "native" / "cases-aarch64", "x" * 2 * MIB],
        ),
    }
    check_refused(cases, cap=66 * GIB)  # the guest's address space is reserved whole


def test_the_debugger(tmp_path):
    with emu.Session(EXAMPLES / "gateway.bpf.o", trace=tmp_path / "run.trace") as session:
        session.run("gateway")
    cases = {
        "debug.data.state.MAX_READ_BYTES": "16 MiB",
    }
    with emu.open_trace(tmp_path / "run.trace").cursor() as cursor:
        for name, message in cases.items():
            with pytest.raises(emu.UsageError, match=message):
                cursor.read(0, constant(name) + 1)


def test_traces(file):
    def info(*records, last=("end", {})):
        packer = zstandard.ZstdCompressor(level=1).compressobj()
        chunks = traces.chunks_of([*records, last])
        return ["trace", "info", file(b"".join([*map(packer.compress, chunks), packer.flush()]))]

    program = ["program", {"name": "a", "isa": "ebpf", "data": b.EXIT}]
    large = ["program", msgpack.packb(program[1] | {"data": bytes(15 * MIB)})]
    start, part = ["start", {"tools": []}], ["part", bytes(16 * MIB)]
    nothings = b"\xdd" + struct.pack(">I", 17 * MIB)
    most = 16 * MIB - 9  # one record may hold these, but not after others
    settings = ["settings", b"\x81\xa1a\xdd" + struct.pack(">I", most) + bytes(most)]
    cases = {
        "instrument.tracefile.chunks.MAX_CHUNK_BYTES": (
            "16 MiB",
            info(["events", bytes(17 * MIB)]),
        ),
        "instrument.tracefile.chunks.MAX_RECORD_BYTES": ("528 MiB", info(*[part] * 34)),
        "instrument.tracefile.plain.MAX_RECORD_VALUES": (
            "16,777,216 values",
            info(program, start, ["part", nothings], part, ["events", bytes(MIB)]),
        ),
        "instrument.tracefile.plain.MAX_NESTING": (
            "200 levels",
            info(program, start, ["events", b"\x91" * 201 + b"\0"]),
        ),
        "instrument.tracefile.reader.MAX_KEPT_BYTES": ("640 MiB", info(*[large, start] * 43)),
        "instrument.tracefile.reader.MAX_KEPT_VALUES": (
            "or 16,777,216 values",
            info(program, start, settings),
        ),
    }
    check_refused(cases, cap=900 * MIB)


@pytest.mark.parametrize(
    "flag",
    [
        "--ctx=rx_queue_index=0x",
        "--ctx=data[0x",
        "--mock=bpf_ktime_get_ns=0x",
        "--mock=",
        "--mock=²",
    ],
)
def test_a_number_too_long_for_python_to_print(cli, flag):
    ending = "]=1" if "[" in flag else "" if flag.endswith("0x") else "=1"
    status, _, error = cli("run", XDP, f"{flag}{'9' * 5000}{ending}")
    assert status == 2 and error.startswith("emu: ")
