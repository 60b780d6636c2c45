"""Time, chance and the CPU: the helpers that any program may call."""

from random import Random

from emu.ebpf.helpers.calls import HostCalls
from emu.ebpf.helpers.registry import helper
from emu.ebpf.runtime.clock import Clock
from emu.ebpf.runtime.data import KCONFIG
from emu.jit import compiled


@helper(
    "bpf_ktime_get_ns", "bpf_ktime_get_boot_ns", "bpf_ktime_get_coarse_ns", "bpf_ktime_get_tai_ns"
)
@compiled
def ktime(clock: Clock) -> int:
    return clock.now


@helper("bpf_jiffies64")
def jiffies(clock: Clock) -> int:
    return clock.now * KCONFIG["CONFIG_HZ"] // 10**9


@helper("bpf_get_prandom_u32")
def prandom(random: Random) -> int:
    return random.getrandbits(32)


@helper("bpf_get_smp_processor_id", "bpf_get_numa_node_id")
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
