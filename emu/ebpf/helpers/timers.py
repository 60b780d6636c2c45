"""Callbacks for later: timers, work queues and work for a task."""

from emu.ebpf.helpers.calls import HostCalls
from emu.ebpf.helpers.registry import helper
from emu.ebpf.isa.integers import U32
from emu.ebpf.maps.base import KeyedMap
from emu.ebpf.maps.opaque import TASK_WORK, TIMER, WORK
from emu.ebpf.maps.table import MapTable
from emu.ebpf.maps.timers import Timers
from emu.ebpf.runtime.clock import Clock
from emu.ebpf.runtime.errno import EBUSY, EDEADLK, EINVAL
from emu.ebpf.runtime.memory import OFFSET_MASK
from emu.errors import Fault

_CLOCKS = (0, 1, 7)  # real, monotonic and boot time
_ABSOLUTE, _PINNED = 1, 2


def _create(maps: MapTable, timers: Timers, kind: str, address: int, handle: int) -> int:
    map_ = maps.at(handle, KeyedMap)
    if not any(field[:2] == (kind, address & OFFSET_MASK) for field in map_.opaque):
        what = "timer" if kind == TIMER else kind
        raise Fault(f"this is not the {what} in a value of map {map_.name}", kind="helper")
    if timers.at(address):
        return -EBUSY
    timers.create(map_, address)
    return 0


@helper("bpf_timer_init")
def init(maps: MapTable, timers: Timers, address: int, handle: int, clock: int) -> int:
    return _create(maps, timers, TIMER, address, handle) if clock in _CLOCKS else -EINVAL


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


@helper("bpf_wq_init")
def work_init(maps: MapTable, timers: Timers, address: int, handle: int, flags: int) -> int:
    return -EINVAL if flags & U32 else _create(maps, timers, WORK, address, handle)


@helper("bpf_wq_set_callback", "bpf_wq_set_callback_impl")
def work_callback(calls: HostCalls, timers: Timers, address: int, callback: int, flags: int) -> int:
    return -EINVAL if flags & U32 else set_callback(calls, timers, address, callback)


@helper("bpf_wq_start")
def work_start(timers: Timers, address: int, flags: int) -> int:
    work = timers.at(address)
    if flags & U32 or work is None or work.callback is None:
        return -EINVAL
    if work.start is None:
        timers.start(work, 0)
    return 0


@helper("bpf_task_work_schedule_signal", "bpf_task_work_schedule_signal_impl")
@helper("bpf_task_work_schedule_resume", "bpf_task_work_schedule_resume_impl")
def task_work(
    maps: MapTable,
    calls: HostCalls,
    timers: Timers,
    task: int,
    address: int,
    handle: int,
    callback: int,
) -> int:
    _create(maps, timers, TASK_WORK, address, handle)
    if (work := timers.at(address)) and work.start is not None:
        return -EBUSY
    return set_callback(calls, timers, address, callback) or work_start(timers, address, 0)
