"""What `emu run`'s flags ask of an eBPF program: start state, inputs and output files."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from emu.ebpf import inputs
from emu.ebpf.values import shallow
from emu.errors import InputError, UsageError
from emu.files import open_output, read_bytes
from emu.instrument.journal import Step
from emu.instrument.runs import Run

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine


class Job:
    def __init__(self, machine: BpfMachine, program: str, flags: Mapping[str, Any]) -> None:
        self._machine, self._program, self._flags = machine, program, flags

    def run(self) -> None:
        """A run that faults has failed, so it leaves the output files as they were."""
        machine, flags = self._machine, self._flags
        if "packet" in flags and "pcap" in flags:
            raise UsageError("give --packet or --pcap, not both")
        self._set_start_state()
        with ExitStack() as outputs:
            outputs.callback(setattr, machine.runner, "on_result", None)
            self._open_outputs(outputs)
            for step in self._steps():
                if (last := machine.do(step)) and last.stopped:
                    break
            if path := flags.get("maps_out"):
                machine.maps.save(path)

    def _set_start_state(self) -> None:
        machine, flags = self._machine, self._flags
        for path in _listed(flags.get("maps", ())):
            machine.maps.load(path)
        if flags.get("show_maps"):
            machine.do({"do": "map", "action": "show"})
        for name, value in _assignments(flags.get("set", ()), "--set GLOBAL=VALUE").items():
            machine.globals[name] = value
        for name, value in _assignments(flags.get("mock", ()), "--mock HELPER=VALUE").items():
            machine.mock(name, value)

    def _open_outputs(self, outputs: ExitStack) -> None:
        machine, results, capture = self._machine, None, None
        if path := self._flags.get("results"):
            results = outputs.enter_context(open_output(path))
        if path := self._flags.get("pcap_out"):
            from emu.loaders.capture.pcap import PcapWriter

            inputs.check_takes_packets(machine, self._program)
            capture = PcapWriter(outputs.enter_context(open_output(path, "wb")))

        def write(run: Run) -> None:
            packet = run.packet or b""
            if results:
                results.write(f'{{"return": {run.value}, "packet": "{packet.hex()}"}}\n')
            if capture:
                capture.write(machine.now, packet)

        machine.runner.on_result = write if results or capture else None

    def _steps(self) -> Iterator[Step]:
        machine, flags = self._machine, self._flags
        mem = read_bytes(flags["mem"]) if "mem" in flags else None
        ctx = _assignments(flags.get("ctx", ()), "--ctx FIELD=VALUE")
        repeat = flags.get("repeat", 1)
        if "pcap" not in flags:
            yield inputs.one_input(machine, self._program, flags.get("packet"), mem, ctx, repeat)
            return
        from emu.loaders.capture.pcap import read_capture

        inputs.check_takes_packets(machine, self._program)
        path = os.fspath(flags["pcap"])
        name = "standard input" if path == "-" else path
        try:
            with open(
                sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-"
            ) as file:
                for batch in read_capture(file):
                    yield inputs.run_step(self._program, batch, repeat, ctx, mem)
        except OSError as error:
            raise InputError(f"{name}: {error.strerror}") from None
        except InputError as error:
            raise InputError(f"{name}: {error}") from None


def _assignments(given: Iterable[str] | Mapping[str, Any], usage: str) -> dict[str, Any]:
    """`NAME=VALUE` words. A value that opens with a bracket, brace or quote is JSON."""
    if isinstance(given, Mapping):
        return dict(given)
    values = {}
    for word in _listed(given):
        name, equals, value = word.partition("=")
        if not equals or not name.strip():
            raise UsageError(f"{word!r} has no value: write {usage}")
        try:
            is_json = value.lstrip()[:1] in ("{", "[", '"')
            values[name.strip()] = shallow(json.loads(value)) if is_json else value.strip()
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{word!r}: its value is not valid JSON: {error}") from None
    return values


def _listed(given: Any) -> Iterable[Any]:
    """A flag that may be repeated needs no list when it is not."""
    return [given] if isinstance(given, str | os.PathLike) else given
