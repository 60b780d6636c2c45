"""Traces, through `trace info`, `trace export`, `replay` and `report`.

An input is a whole file, or else a msgpack list of records that gets valid chunks and checksums.
"""

from contextlib import suppress

import msgpack
import sandbox
import traces
import zstandard
from captures import pcap
from mutations import damage_or_splice, damage_tree, rounds
from needs import EXAMPLES, FIXTURES

import emu
from emu.ebpf.runtime.invocation import DEFAULT_FRAME

FILE, RECORDS = b"f", b"r"

_READERS = ("trace info", "trace info --json", "trace export", "replay --events", "replay --json")
_REPLAYS = (
    "replay --engine python -t inscount",
    "replay --engine python -t itrace --only 1",
    "replay --engine llvm -t inscount",
    "trace export --format perfetto",
    "report -o -",
)
_MOST = {"repeat": 100, "max_instructions": 5 * sandbox.BUDGET}


def seeds():
    capture = sandbox.saved("seed.pcap", pcap([(10**9, DEFAULT_FRAME)] * 3))
    maps, firewall = FIXTURES / "maps", EXAMPLES / "firewall"
    jobs = (
        ("-t memtrace", firewall / "firewall.bpf.o", "--pcap", capture),
        ("--prog chain --set level=2", maps / "state.bpf.o", "--maps", maps / "several.json"),
        ("-t calltrace --repeat 2 --mock bpf_ktime_get_ns=5 --ctx ingress_ifindex=2",
         firewall / "firewall.bpf.o", "--show-maps", "--maps", firewall / "rules.json"),
        ("-t itrace --repeat 2", EXAMPLES / "shaders" / "row_sum.m4.s"),
    )  # fmt: skip
    path, small = sandbox.saved("seed.trace"), FIXTURES / "traces" / "version-1.trace"
    found = [FILE + small.read_bytes(), FILE + zstandard.compress(small.read_bytes())]
    records = traces.read_records(small)
    dict(records)["settings"]["max_instructions"] = sandbox.BUDGET
    found.append(RECORDS + msgpack.packb(records))
    for words, *more in jobs:
        assert sandbox.command(f"run {words} --max-instructions {sandbox.BUDGET} -o", path, *more)
        found.append(RECORDS + msgpack.packb(traces.read_records(path)))
    for program, steps in (
        (maps / "state.bpf.o", _use_maps),
        (EXAMPLES / "opens.bpf.o", _use_kernel),
    ):
        with emu.Session(program, trace=path, max_instructions=sandbox.BUDGET) as session:
            steps(session)
        found.append(RECORDS + msgpack.packb(traces.read_records(path)))
    return found


def _use_maps(session):
    session.maps["waiting"].push(1)
    session.maps["waiting"].pop()
    session.maps["ports"][80] = 1
    del session.maps["ports"][80]
    session.maps["stages"][1] = "later"
    session.maps.load(sandbox.saved("seed.json", b'{"tenants": [{"key": 7, "value": []}]}'))
    session.run("chain")
    session.mock("bpf_map_lookup_elem", lambda call: call.write(call.args[1], b"1234") or 0)
    session.run("limit")


def _use_kernel(session):
    kernel = session.kernel
    file = kernel.new("struct file", {"f_flags": 1})
    kernel.write(file, {"f_flags": 2})
    kernel.task = kernel.new_task(pid=701, ppid=700)
    kernel.task.comm = "cat"
    kernel.symbol("do_exit")
    session.run("only_root_writes", ctx={"file": file})
    session.run("report", ctx={"args[1]": kernel.place("/etc/hosts", user=True)})


def mutate(data, rng):
    if (records := _records(data)) is None:
        return data[:1] + damage_or_splice(data[1:], rng)
    for _ in rounds(rng)[:2]:
        records = damage_tree(records, rng)
    try:
        return RECORDS + msgpack.packb(records)
    except (OverflowError, ValueError):  # too wide or too deep for msgpack
        return data


def check(data):
    records = _records(data)
    path = sandbox.saved(
        "input.trace", b"".join(traces.chunks_of(records)) if records else data[1:]
    )
    sandbox.command(sandbox.pick(data, _READERS), path)
    if _is_brief_and_harmless(emu.open_trace(path)):
        sandbox.command(sandbox.pick(data, _REPLAYS), path)


def _records(data):
    with suppress(ValueError, TypeError):
        if data[:1] == RECORDS:
            records = msgpack.unpackb(data[1:], strict_map_key=False)
            return [[kind, value] for kind, value in records if isinstance(kind, str)]
    return None


def _is_brief_and_harmless(reader):
    """No Linux program is replayed. Nor is a job that asks for years, as a real one may."""
    if any(run.program.isa not in ("ebpf", "apple9", "apple10") for run in reader.runs):
        return False
    values = [{"max_instructions": 10**8, **(run.settings or {})} for run in reader.runs]
    with suppress(emu.TraceCut):
        for _, record in reader.records("journal"):
            values += (entry[-1] for entry in record.entries() if entry and type(entry) is list)
    counts = ((v.get(key), most) for v in values if type(v) is dict for key, most in _MOST.items())
    return not any(type(count) is int and most < count < 1 << 63 for count, most in counts)
