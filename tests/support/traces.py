"""The trace format written out from docs/trace-format.md, apart from emu's own code."""

import zlib

import bpf_code as b
import msgpack
from needs import EXAMPLES

import emu

GATEWAY = EXAMPLES / "gateway.bpf.o"
GATEWAY_JOB = {"maps": EXAMPLES / "gateway.maps.json", "pcap": EXAMPLES / "traffic.pcap"}
GATEWAY_ARGS = [GATEWAY, "--prog", "gateway", *(f"--{k}={v}" for k, v in GATEWAY_JOB.items())]
KTIME = 5
FIRST_BYTE = b.load(1, 0, 1) + b.EXIT  # raw code that returns mem[0]


def read_records(path):
    """Each record as [type, value], the closing one included."""
    records, crc, parts = [], 0, b""
    with open(path, "rb") as file:
        header, *chunks = msgpack.Unpacker(file)
    assert header == {"format": "emu-trace", "version": 1}
    for chunk in chunks:
        crc = zlib.crc32(chunk["type"].encode() + chunk["data"], crc)
        assert (chunk["crc32"], chunk["size"]) == (crc, len(chunk["data"]))
        parts += chunk["data"]
        if chunk["type"] != "part":
            records.append([chunk["type"], msgpack.unpackb(parts, strict_map_key=False)])
            parts = b""
    return records


def chunks_of(records):
    """The header and chunks for records. A value that is bytes is taken as already packed."""
    yield msgpack.packb({"format": "emu-trace", "version": 1})
    crc = 0
    for kind, value in records:
        data = value if isinstance(value, bytes) else msgpack.packb(value)
        crc = zlib.crc32(kind.encode() + data, crc)
        yield msgpack.packb({"type": kind, "size": len(data), "crc32": crc, "data": data})


def write_records(path, records):
    path.write_bytes(b"".join(chunks_of(records)))
    return path


def entries(records, stream):
    return [entry for kind, value in records if kind == stream for entry in value]


class Emitter(emu.Tool):
    """Emits what `action(tool)` says to, at the end of each invocation."""

    def __init__(self, action):
        self.action = action

    def on_end(self, run):
        self.action(self)


def record_events(path, action, runs=1):
    with emu.Session(FIRST_BYTE, [Emitter(action)], isa="ebpf", trace=path) as session:
        for _ in range(runs):
            session.run(mem=b"\7")
    return path
