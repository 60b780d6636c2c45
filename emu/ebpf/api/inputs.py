"""Turning what a user gives a program into `run` steps."""

from collections.abc import Mapping
from typing import Any

from emu.ebpf.api import steps
from emu.ebpf.api.steps import Do
from emu.ebpf.runtime.clock import Clock, nanoseconds
from emu.ebpf.runtime.invocation import ProgramContext
from emu.errors import UsageError, naming
from emu.loaders.capture.packets import PacketBatch


def run_step(
    context: ProgramContext,
    batch: PacketBatch,
    repeat: int,
    ctx: Mapping[str, Any] | None,
    mem: bytes | None,
) -> steps.RunBatch:
    records, packets, tick, progress, padded = batch
    return steps.RunBatch(
        program=context.function.name,
        repeat=repeat,
        mem=mem,
        records=records,
        packets=packets,
        tick=tick,
        progress=progress,
        padded=padded,
        ctx=dict(ctx or {}),
    )


def check_takes_packets(context: ProgramContext) -> None:
    if not context.takes_packets:
        raise UsageError(
            f"{context.function.name} is a {context.type.name} program, which takes no packet; "
            "give its input with --ctx FIELD=VALUE or --mem FILE"
        )


def one_input(
    context: ProgramContext,
    clock: Clock,
    do: Do,
    packet: bytes | str | None = None,
    mem: bytes | str | None = None,
    ctx: Mapping[str, Any] | None = None,
    repeat: int = 1,
    time: float | str | None = None,
) -> steps.RunBatch:
    """The step for one packet or block of memory, or for the type's default input."""
    if packet is None:
        frame = context.default_frame
        if mem is None and (context.takes_packets or not ctx):
            do(steps.Note(text=f"no input given; used {context.default_input}"))
    else:
        check_takes_packets(context)
        frame = _as_bytes(packet, "the packet")
    if not isinstance(ctx, Mapping | None):
        raise UsageError("ctx is a dict of fields; a context's raw bytes go in mem")
    now = clock.next_time if time is None else nanoseconds(time)
    memory = None if mem is None else _as_bytes(mem, "mem")
    return run_step(context, PacketBatch.of_frame(frame, now), repeat, ctx, memory)


def _as_bytes(given: Any, what: str) -> bytes:
    if isinstance(given, int):
        raise UsageError(f"{what} is bytes or hex text, not a number")
    if not isinstance(given, str):
        return bytes(given)
    from emu.loaders.hex.text import parse_hex

    with naming(what):
        return parse_hex(given)
