"""What `emu run`'s flags ask of an eBPF program: start state, inputs and output files."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any

from emu.ebpf.api import inputs
from emu.ebpf.api.steps import Do, RunBatch
from emu.ebpf.runtime.clock import Clock, capture_shift
from emu.ebpf.runtime.invocation import ProgramContext
from emu.ebpf.runtime.values import shallow
from emu.errors import InputError, UsageError
from emu.files import open_output, read_bytes
from emu.instrument.runs import Run


def open_outputs(
    outputs: ExitStack, context: ProgramContext, clock: Clock, flags: Mapping[str, Any]
) -> Callable[[Run], None] | None:
    """What writes an input's result to the files, if there are any."""
    results, capture = None, None
    if path := flags.get("results"):
        results = outputs.enter_context(open_output(path))
    if path := flags.get("pcap_out"):
        from emu.loaders.capture.pcap import PcapWriter

        inputs.check_takes_packets(context)
        capture = PcapWriter(outputs.enter_context(open_output(path, "wb")))

    def write(run: Run) -> None:
        packet = run.packet or b""
        if results:
            results.write(f'{{"return": {run.value}, "packet": "{packet.hex()}"}}\n')
        if capture:
            capture.write(clock.input_time, packet)

    return write if results or capture else None


def run_steps(
    context: ProgramContext, clock: Clock, do: Do, flags: Mapping[str, Any]
) -> Iterator[RunBatch]:
    mem = read_bytes(flags["mem"]) if "mem" in flags else None
    ctx = assignments(flags.get("ctx", ()), "--ctx FIELD=VALUE")
    repeat, time, shift = flags.get("repeat", 1), flags.get("time"), None
    if isinstance(packet := flags.get("packet"), str) and not packet.strip():
        raise UsageError("--packet is empty; for the default packet, leave it out")
    if "pcap" not in flags:
        yield inputs.one_input(context, clock, do, packet, mem, ctx, repeat, time)
        return
    from emu.loaders.capture.pcap import read_capture

    inputs.check_takes_packets(context)
    path = os.fspath(flags["pcap"])
    name = "standard input" if path == "-" else path
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            for batch in read_capture(file):
                step = inputs.run_step(context, batch, repeat, ctx, mem)
                if shift is None and batch.packets:
                    shift = capture_shift(next(batch.frames())[0], time)
                step.shift = shift or 0
                yield step
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}") from None
    except InputError as error:
        raise type(error)(f"{name}: {error}") from None


def assignments(given: Iterable[str] | Mapping[str, Any], usage: str) -> dict[str, Any]:
    """`NAME=VALUE` words. A value that opens with a bracket, brace or quote is JSON."""
    if isinstance(given, Mapping):
        return dict(given)
    values = {}
    for word in listed(given):
        name, equals, value = word.partition("=")
        if not equals or not name.strip():
            raise UsageError(f"{word!r} has no value: write {usage}")
        try:
            is_json = value.lstrip()[:1] in ("{", "[", '"')
            values[name.strip()] = shallow(json.loads(value)) if is_json else value.strip()
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{word!r}: its value is not valid JSON: {error}") from None
    return values


def listed(given: Any) -> Iterable[Any]:
    """A flag that may be repeated needs no list when it is not."""
    return [given] if isinstance(given, str | os.PathLike) else given
