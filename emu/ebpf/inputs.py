"""Turning what a user gives a program into `run` steps."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from emu.errors import UsageError, naming
from emu.instrument.journal import Step
from emu.instrument.runs import Run
from emu.loaders.capture.packets import PacketBatch

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine

_LATEST_TIME = (1 << 32) * 10**9


def run_step(
    program: str,
    batch: PacketBatch,
    repeat: int = 1,
    ctx: Mapping[str, Any] | None = None,
    mem: bytes | None = None,
) -> dict[str, Any]:
    return {
        "do": "run",
        "program": program,
        **batch._asdict(),
        "repeat": repeat,
        "ctx": dict(ctx or {}),
        "mem": mem,
    }


def check_takes_packets(machine: BpfMachine, program: str) -> None:
    context = machine.context_for(program)
    if not context.takes_packets:
        raise UsageError(
            f"{program} is a {context.type.name} program, which takes no packet; "
            "give its input with --ctx FIELD=VALUE or --mem FILE"
        )


def one_input(
    machine: BpfMachine,
    program: str,
    packet: bytes | str | None = None,
    mem: bytes | str | None = None,
    ctx: Mapping[str, Any] | None = None,
    repeat: int = 1,
    time: float | None = None,
) -> dict[str, Any]:
    """The step for one packet or block of memory, or for the type's default input."""
    context = machine.context_for(program)
    if packet is None:
        frame = context.default_frame
        if mem is None and (context.takes_packets or not ctx):
            note: Step = {"do": "note", "text": f"no input given; used {context.default_input}"}
            if note["text"] not in machine.notes:
                machine.do(note)
    else:
        check_takes_packets(machine, program)
        frame = _as_bytes(packet, "the packet")
    if time is not None and not 0 <= time < _LATEST_TIME:
        raise UsageError(f"time is in nanoseconds, from 0 to {_LATEST_TIME:.1e}, not {time}")
    if not isinstance(ctx, Mapping | None):
        raise UsageError("ctx is a dict of fields; a context's raw bytes go in mem")
    now = machine.next_time % _LATEST_TIME if time is None else int(time)
    memory = None if mem is None else _as_bytes(mem, "mem")
    return run_step(program, PacketBatch.of_frame(frame, now).checked(), repeat, ctx, memory)


def single_run(machine: BpfMachine, program: str, **inputs: Any) -> Run:
    if unknown := inputs.keys() - {"packet", "mem", "ctx", "repeat", "time"}:
        raise UsageError(f"run takes packet, mem, ctx, repeat and time, not {', '.join(unknown)}")
    run: Run = machine.do({**one_input(machine, program, **inputs), "keep": True})
    return run


def _as_bytes(given: Any, what: str) -> bytes:
    if isinstance(given, int):
        raise UsageError(f"{what} is bytes or hex text, not a number")
    if not isinstance(given, str):
        return bytes(given)
    from emu.loaders.hex.text import parse_hex

    with naming(what):
        return parse_hex(given)
