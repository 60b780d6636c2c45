"""Short ways to run tools."""

import contextlib

from needs import EXAMPLES, FIXTURES
from random_programs import MEM

import emu

GATEWAY = EXAMPLES / "gateway.bpf.o"
TRAFFIC = {"pcap": str(EXAMPLES / "traffic.pcap"), "maps": str(EXAMPLES / "gateway.maps.json")}
GATEWAY_FLAGS = ("--prog", "gateway", "--pcap", TRAFFIC["pcap"], "--maps", TRAFFIC["maps"])
FRAMES = FIXTURES / "tools" / "frames.bpf.o"


def on_code(code, *tools, engine="python", runs=1, **settings):
    """The tools' results, in order. `code` is raw eBPF, whole or as a list; it may fault."""
    code = code if isinstance(code, bytes) else b"".join(code)
    session = emu.Session(code, tools, engine, isa="ebpf", **settings)
    for _ in range(runs):
        with contextlib.suppress(emu.Fault):
            session.run(mem=MEM)
    return list(session.finish().values())


def on_gateway(*tools, engine="python", **settings):
    session = emu.Session(GATEWAY, tools, engine, **settings)
    session.run_job("gateway", **TRAFFIC)
    return list(session.finish().values())


def on_frames(program, *tools, engine="python", **settings):
    session = emu.Session(FRAMES, tools, engine, **settings)
    session.run(program, packet=bytes(64))
    return list(session.finish().values())
