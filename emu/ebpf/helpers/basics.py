"""Time, chance and the CPU: the helpers that any program may call."""

from __future__ import annotations

from typing import TYPE_CHECKING

from emu.ebpf.data import KCONFIG
from emu.ebpf.helpers.registry import helper

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine


@helper(
    "bpf_ktime_get_ns", "bpf_ktime_get_boot_ns", "bpf_ktime_get_coarse_ns", "bpf_ktime_get_tai_ns"
)
def ktime(machine: BpfMachine) -> int:
    return machine.now


@helper("bpf_jiffies64")
def jiffies(machine: BpfMachine) -> int:
    return machine.now * KCONFIG["CONFIG_HZ"] // 10**9


@helper("bpf_get_prandom_u32")
def prandom(machine: BpfMachine) -> int:
    return machine.random.getrandbits(32)


@helper("bpf_get_smp_processor_id", "bpf_get_numa_node_id")
def processor(machine: BpfMachine) -> int:
    """Programs run on the first CPU of the only node."""
    return 0


@helper("bpf_loop", needs_position=True)
def loop(machine: BpfMachine, rounds: int, callback: int, data: int, flags: int) -> int:
    """Reached through `callx` alone: a direct call is translated inline."""
    if refusal := machine.calls.check_loop(rounds, flags):
        return refusal
    for index in range(rounds & 0xFFFFFFFF):
        if machine.calls.call_back(callback, index, data):
            return index + 1
    return rounds & 0xFFFFFFFF
