"""Time, chance and the CPU: the helpers that any program may call."""

from random import Random

from emu.ebpf.helpers.calls import HostCalls
from emu.ebpf.helpers.registry import helper
from emu.ebpf.runtime.clock import Clock
from emu.errors import Fault
from emu.jit import Array, Record, compiled, u32

_DRAWN_AT_ONCE = 1024


@helper(
    "bpf_ktime_get_ns", "bpf_ktime_get_boot_ns", "bpf_ktime_get_coarse_ns", "bpf_ktime_get_tai_ns"
)
@compiled
def ktime(clock: Clock) -> int:
    return clock.now


@helper("bpf_jiffies64")
@compiled
def jiffies(clock: Clock) -> int:
    """In two parts, since dividing a number past 64 bits is slow."""
    return clock.now // 10**9 * clock.hz + clock.now % 10**9 * clock.hz // 10**9


class _Draws(Record):
    """The generator's numbers, drawn many at a time."""

    _numbers: Array[u32]
    _used: u32

    def __init__(self, random: Random) -> None:
        self._random = random

    @compiled
    def take(self) -> int:
        if self._used == len(self._numbers):
            self._draw()
        self._used += 1
        return self._numbers[self._used - 1]

    def _draw(self) -> None:
        drawn = bytearray(self._random.randbytes(4 * _DRAWN_AT_ONCE))
        self._numbers, self._used = memoryview(drawn).cast("I"), 0


@helper("bpf_get_prandom_u32")
@compiled
def prandom(draws: _Draws) -> int:
    return draws.take()


@helper("bpf_get_smp_processor_id", "bpf_get_numa_node_id")
@compiled
def processor() -> int:
    """Programs run on the first CPU of the only node."""
    return 0


@helper("bpf_loop", needs_position=True)
def loop(calls: HostCalls, rounds: int, callback: int, data: int, flags: int) -> int:
    """Reached through `callx` alone: a direct call is translated inline."""
    if refusal := calls.check_loop(rounds, flags):
        return refusal
    for index in range(rounds & 0xFFFFFFFF):
        if calls.call_back(callback, index, data):
            return index + 1
    return rounds & 0xFFFFFFFF


@helper("bpf_throw", needs_position=True)
def throw(cookie: int) -> int:
    """Reached through `callx` alone: a direct call is translated inline."""
    raise Fault("bpf_throw cannot be called through a pointer", kind="call")


@helper("__bpf_trap")
def trap() -> int:
    raise Fault("this code was reached, which the compiler took to be impossible", kind="helper")
