"""BPF_PROG_TEST_RUN, and the statistics that it keeps."""

import time
from collections.abc import Callable
from typing import Any

from emu.ebpf.api.inputs import run_step
from emu.ebpf.api.steps import Do, RunBatch
from emu.ebpf.runtime.errno import E2BIG, ECANCELED, EFAULT, EINTR, EINVAL, ENOSPC
from emu.ebpf.runtime.packet import MAX_PACKET_BYTES
from emu.ebpf.syscall.client import Client, Refusal, Struct, no_model, require
from emu.ebpf.syscall.contexts import check_runs, context_in, context_out
from emu.ebpf.syscall.loaded import Loaded
from emu.ebpf.syscall.maps import shared_memory
from emu.ebpf.syscall.objects import Held, Objects
from emu.ebpf.syscall.programs import HeldProgram, Programs
from emu.errors import Fault, InputError, UsageError
from emu.instrument.runs import Run
from emu.loaders.capture.packets import PacketBatch

_RUN = Struct(
    "I:fd,value,data_size,data_out_size Q:data,data_out I:repeat,duration,context_size,"
    "context_out_size Q:context,context_out I:flags,cpu,batch_size"
)
_STATISTICS = Struct("I:type")
_ON_CPU, _LIVE_FRAMES = 1, 2
_FIRST_STRETCH, _STRETCH_TIME, _PATIENCE = 256, 10**7, 2 * 10**8  # repeats, then nanoseconds


class Statistics(Held):
    kind = "bpf-stats"
    info_layout = Struct("I:nothing")

    def info(self, client: Client, asked: Any) -> dict[str, Any]:
        raise Refusal(EINVAL)


class TestRuns:
    """`pause` serves other calls between the stretches of a long run."""

    def __init__(
        self,
        client: Client,
        objects: Objects,
        programs: Programs,
        loaded: Loaded,
        do: Do,
        pause: Callable[[], None],
    ) -> None:
        self._client, self._objects, self._programs = client, objects, programs
        self._loaded, self._do, self._pause = loaded, do, pause

    def enable_statistics(self) -> int:
        require(not self._client.arguments(_STATISTICS).type)
        return self._objects.open(self._objects.add(Statistics()))

    def run(self) -> int:
        client, given = self._client, self._client.arguments(_RUN)
        require(bool(given.context) == bool(given.context_size))
        require(bool(given.context_out) == bool(given.context_out_size))
        held = self._objects.at(given.fd, HeldProgram)
        self._programs.pc_of(held)
        context = self._loaded.context_for(held.step.label)
        check_runs(context.type.name)
        if given.flags == _LIVE_FRAMES and context.type.name == "xdp":
            raise no_model("BPF_F_TEST_XDP_LIVE_FRAMES")
        is_on_cpu = given.flags == _ON_CPU and context.type.name == "raw_tracepoint"
        require(is_on_cpu or not (given.flags or given.cpu))
        require(given.data_size <= MAX_PACKET_BYTES and not given.batch_size)
        require(given.context_size < 1 << 16, E2BIG)
        frame = client.read(given.data, given.data_size)
        raw = client.read(given.context, given.context_size)
        batch = PacketBatch.of_frame(frame, time.monotonic_ns())
        step = run_step(context, batch, given.repeat or 1, *context_in(context, given, frame, raw))
        step.program, step.keep = held.step.label, True
        self._objects.in_use.append(held)
        try:
            run, spent = self._repeat(step)
        except Fault:
            raise Refusal(EFAULT) from None
        except (InputError, UsageError) as problem:  # a context that the model cannot hold
            raise Refusal(EINVAL, str(problem)) from None
        finally:
            self._objects.in_use.pop()
        require(not run.stopped, ECANCELED)
        if any(each.is_open() for each in self._objects.by_id[Statistics.kind].values()):
            held.run_count, held.run_time = held.run_count + step.repeat, held.run_time + spent
        client.reply(_RUN, "value", (run.value or 0) & 0xFFFFFFFF)
        if context.type.name == "syscall":
            client.write(given.context, self._loaded.kernel.memory.read(context.address, len(raw)))
        if context.type.is_tracing:
            return 0
        client.reply(_RUN, "duration", min(spent // step.repeat or 1, 0xFFFFFFFF))
        packet = run.packet or b""
        error = self._give(given.data_out, given.data_out_size, "data_out_size", packet)
        if given.context_out and not error:
            after = context_out(context, raw)
            return self._give(given.context_out, given.context_out_size, "context_out_size", after)
        return error

    def _give(self, address: int, room: int, size_field: str, data: bytes) -> int:
        if address:
            self._client.write(address, data[: room or None])
        self._client.reply(_RUN, size_field, len(data))
        return -ENOSPC if 0 < room < len(data) else 0

    def _repeat(self, step: RunBatch) -> tuple[Run, int]:
        """The last invocation, and the nanoseconds that all took."""
        stretch, spent = _FIRST_STRETCH, 0
        while True:
            now, rest = step.split(stretch) if step.invocations > stretch else (step, None)
            shared = shared_memory(self._objects)
            for each in shared:
                each.take()
            start = time.perf_counter_ns()
            try:
                run: Run = self._do(now)
            finally:
                spent += (taken := time.perf_counter_ns() - start)
                for each in shared:
                    each.give()
            if rest is None or run.stopped:
                return run, spent
            step, stretch = rest, stretch * (1 + (taken < _STRETCH_TIME))
            self._pause()
            require(spent < _PATIENCE or not self._client.has_signal(), EINTR)
