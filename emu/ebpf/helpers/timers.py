"""`struct bpf_timer`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from emu.ebpf.errno import EBUSY, EDEADLK, EINVAL
from emu.ebpf.helpers.registry import helper
from emu.ebpf.maps.base import KeyedMap
from emu.ebpf.maps.opaque import TIMER
from emu.ebpf.maps.timers import Timers
from emu.ebpf.memory import OFFSET_MASK
from emu.errors import Fault

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine

_CLOCKS = (0, 1, 7)  # real, monotonic and boot time
_ABSOLUTE, _PINNED = 1, 2


@helper("bpf_timer_init")
def init(machine: BpfMachine, address: int, handle: int, clock: int) -> int:
    map_, timers = machine.map_table.at(handle, KeyedMap), machine.part(Timers)
    if not any((kind, start) == (TIMER, address & OFFSET_MASK) for kind, start, _ in map_.opaque):
        raise Fault(f"this is not the timer in a value of map {map_.name}", kind="helper")
    if clock not in _CLOCKS:
        return -EINVAL
    if timers.at(address):
        return -EBUSY
    timers.create(map_, address)
    return 0


@helper("bpf_timer_set_callback")
def set_callback(machine: BpfMachine, address: int, callback: int) -> int:
    if (timer := machine.part(Timers).at(address)) is None:
        return -EINVAL
    timer.callback = machine.calls.callback_at(callback)
    return 0


@helper("bpf_timer_start")
def start(machine: BpfMachine, address: int, nanoseconds: int, flags: int) -> int:
    timers = machine.part(Timers)
    timer = timers.at(address)
    if flags & ~(_ABSOLUTE | _PINNED) or timer is None or timer.callback is None:
        return -EINVAL
    timers.start(timer, nanoseconds if flags & _ABSOLUTE else machine.now + nanoseconds)
    return 0


@helper("bpf_timer_cancel")
def cancel(machine: BpfMachine, address: int) -> int:
    timers = machine.part(Timers)
    if (timer := timers.at(address)) is None:
        return -EINVAL
    if timer is timers.running:
        return -EDEADLK
    was_pending = timer.start is not None
    timer.start = timer.callback = None
    return int(was_pending)
