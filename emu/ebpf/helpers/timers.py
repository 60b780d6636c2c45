"""`struct bpf_timer`."""

from emu.ebpf.helpers.calls import HostCalls
from emu.ebpf.helpers.registry import helper
from emu.ebpf.maps.base import KeyedMap
from emu.ebpf.maps.opaque import TIMER
from emu.ebpf.maps.table import MapTable
from emu.ebpf.maps.timers import Timers
from emu.ebpf.runtime.clock import Clock
from emu.ebpf.runtime.errno import EBUSY, EDEADLK, EINVAL
from emu.ebpf.runtime.memory import OFFSET_MASK
from emu.errors import Fault

_CLOCKS = (0, 1, 7)  # real, monotonic and boot time
_ABSOLUTE, _PINNED = 1, 2


@helper("bpf_timer_init")
def init(maps: MapTable, timers: Timers, address: int, handle: int, clock: int) -> int:
    map_ = maps.at(handle, KeyedMap)
    if not any((kind, start) == (TIMER, address & OFFSET_MASK) for kind, start, _ in map_.opaque):
        raise Fault(f"this is not the timer in a value of map {map_.name}", kind="helper")
    if clock not in _CLOCKS:
        return -EINVAL
    if timers.at(address):
        return -EBUSY
    timers.create(map_, address)
    return 0


@helper("bpf_timer_set_callback")
def set_callback(calls: HostCalls, timers: Timers, address: int, callback: int) -> int:
    if (timer := timers.at(address)) is None:
        return -EINVAL
    timer.callback = calls.callback_at(callback)
    return 0


@helper("bpf_timer_start")
def start(clock: Clock, timers: Timers, address: int, nanoseconds: int, flags: int) -> int:
    timer = timers.at(address)
    if flags & ~(_ABSOLUTE | _PINNED) or timer is None or timer.callback is None:
        return -EINVAL
    timers.start(timer, nanoseconds if flags & _ABSOLUTE else clock.now + nanoseconds)
    return 0


@helper("bpf_timer_cancel")
def cancel(timers: Timers, address: int) -> int:
    if (timer := timers.at(address)) is None:
        return -EINVAL
    if timer is timers.running:
        return -EDEADLK
    was_pending = timer.start is not None
    timer.start = timer.callback = None
    return int(was_pending)
