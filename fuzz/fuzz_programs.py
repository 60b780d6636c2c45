"""Both eBPF tiers, which must agree on any program.

An input's first bytes choose the program type, the packet, the tools and the repeats. The rest
is raw code, or else the choices from which `helper_calls` writes a program.
"""

import random

import helper_calls
import helper_hints
import random_programs
import sandbox
from mutations import damage, damage_or_splice

import emu
from emu.ebpf.runtime.invocation import DEFAULT_FRAME
from emu.ebpf.runtime.program_types import TYPES

_HEAD_BYTES, _MOST_CHOICES = 4, 2 + 6 * helper_calls.SCENE_BYTES
_RAW_CODE = 1  # a flag in the fourth byte
_TOOLS = ((), (), ("inscount",), ("coverage", "calltrace"), ("memtrace",), ("profile",))
_IPV6 = DEFAULT_FRAME[:12] + bytes.fromhex("86dd 60000000 0014 06 40") + bytes(range(32))
_FRAMES = (
    *(DEFAULT_FRAME, DEFAULT_FRAME, DEFAULT_FRAME[:14], DEFAULT_FRAME[:35]),
    DEFAULT_FRAME + bytes(3000),
    DEFAULT_FRAME[:12] + bytes.fromhex("8100 0005") + DEFAULT_FRAME[12:],
    _IPV6 + DEFAULT_FRAME[34:],
)


def seeds():
    rng, size = random.Random(0), 2 + helper_calls.SCENE_BYTES * 2
    found = [bytes([kind, 0, kind, 0]) + rng.randbytes(size) for kind in range(len(TYPES))]
    raw = (bytes([0, 0, n, _RAW_CODE]) + random_programs.program(n, faults=True) for n in range(6))
    return [*found, *raw]


def mutate(data, rng):
    head, body = data[:_HEAD_BYTES], data[_HEAD_BYTES:]
    if rng.random() < 0.2:
        return damage(head, rng) + body
    if sum(head[3:]) & _RAW_CODE:
        fresh = random_programs.program(rng.getrandbits(32), faults=True)
        return head + damage_or_splice(rng.choice((body, fresh)), rng)
    if rng.random() < 0.5:
        return rng.randbytes(3) + head[3:] + rng.randbytes(_MOST_CHOICES)
    return head + damage(body, rng)


def check(data):
    kind, frame, tools, flags = data[:_HEAD_BYTES].ljust(_HEAD_BYTES, b"\0")
    body, types = data[_HEAD_BYTES:], list(TYPES)
    if flags & _RAW_CODE:
        program, invocations = emu.load(body, "ebpf"), 2
    else:
        program, invocations = helper_calls.build(body[:_MOST_CHOICES])
        if kind < 220:
            types = helper_hints.suited(helper_hints.TYPES, helper_calls.focus(body)) or types
    options = {
        "type": types[kind % len(types)],
        "tools": _TOOLS[tools % len(_TOOLS)],
        "max_instructions": sandbox.BUDGET if flags < 200 else flags,
    }
    job = invocations, _FRAMES[frame % len(_FRAMES)], 1 + flags // 2 % 2
    python, llvm = (_outcomes(program, tier, options, *job) for tier in ("python", "llvm"))
    for ours, theirs in zip(python, llvm, strict=True):
        assert ours == theirs, f"the tiers differ:\npython: {ours}\nllvm:   {theirs}"


def _outcomes(program, engine, options, invocations, frame, repeat):
    events = []
    with emu.Session(program, engine=engine, on_event=events.append, **options) as session:
        takes_packets = session.machine.context_for("main").takes_packets
        inputs = {"packet": frame} if takes_packets else {}
        if options["type"] == "raw":
            inputs = {"mem": random_programs.MEM}
        for _ in range(invocations):
            try:
                if repeat > 1 and takes_packets:  # the llvm tier has a native loop for jobs
                    session.run_job("main", repeat=repeat, **inputs)
                else:
                    run = session.run("main", **inputs)
                    yield run.value, run.instructions, run.packet
            except emu.Error as error:
                yield str(error)
            yield session.machine.digest(), dict(session.globals), events[:]
            events.clear()
        yield session.maps.shown()
    yield session.report()
