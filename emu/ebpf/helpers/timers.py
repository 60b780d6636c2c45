"""Callbacks for later: timers, work queues and work for a task."""

from emu.ebpf.helpers.calls import HostCalls
from emu.ebpf.helpers.registry import helper
from emu.ebpf.isa.integers import U32
from emu.ebpf.maps.base import KeyedMap
from emu.ebpf.maps.opaque import DEFERRED, TASK_WORK, TIMER, WORK
from emu.ebpf.maps.table import MapTable
from emu.ebpf.maps.timers import CALLBACK, SERIAL, START, Timers
from emu.ebpf.runtime.clock import Clock
from emu.ebpf.runtime.errno import EBUSY, EDEADLK, EINVAL
from emu.ebpf.runtime.memory import OFFSET_MASK
from emu.errors import Fault
from emu.jit import compiled, load, store

_CLOCKS = (0, 1, 7)  # real, monotonic and boot time
_ABSOLUTE, _PINNED = 1, 2
_TIMER, _WORK, _TASK_WORK = map(DEFERRED.index, (TIMER, WORK, TASK_WORK))


def _misplaced(kind: int, map_: KeyedMap) -> Fault:
    what = "timer" if kind == _TIMER else DEFERRED[kind]
    return Fault(f"this is not the {what} in a value of map {map_.name}", kind="helper")


@compiled
def _create(maps: MapTable, timers: Timers, kind: int, address: int, handle: int) -> int:
    map_ = maps.at(handle, KeyedMap)
    if not map_.has_field(kind, address & OFFSET_MASK):
        raise _misplaced(kind, map_)
    if timers.at(address):
        return -EBUSY
    timers.create(handle, address)
    return 0


@helper("bpf_timer_init")
@compiled
def init(maps: MapTable, timers: Timers, address: int, handle: int, clock: int) -> int:
    return _create(maps, timers, _TIMER, address, handle) if clock in _CLOCKS else -EINVAL


@helper("bpf_timer_set_callback")
@compiled
def set_callback(calls: HostCalls, timers: Timers, address: int, callback: int) -> int:
    if not (timer := timers.at(address)):
        return -EINVAL
    store(timer, CALLBACK, 8, calls.callback_at(callback) + 1)
    return 0


@helper("bpf_timer_start")
@compiled
def start(clock: Clock, timers: Timers, address: int, nanoseconds: int, flags: int) -> int:
    timer = timers.at(address)
    if flags & ~(_ABSOLUTE | _PINNED) or not timer or not load(timer, CALLBACK, 8):
        return -EINVAL
    timers.start(timer, nanoseconds if flags & _ABSOLUTE else clock.now + nanoseconds)
    return 0


@helper("bpf_timer_cancel")
@compiled
def cancel(timers: Timers, address: int) -> int:
    if not (timer := timers.at(address)):
        return -EINVAL
    if load(timer, SERIAL, 8) == timers.running:
        return -EDEADLK
    was_pending = load(timer, START, 8) != 0
    store(timer, START, 8, 0)
    store(timer, CALLBACK, 8, 0)
    return int(was_pending)


@helper("bpf_wq_init")
@compiled
def work_init(maps: MapTable, timers: Timers, address: int, handle: int, flags: int) -> int:
    return -EINVAL if flags & U32 else _create(maps, timers, _WORK, address, handle)


@helper("bpf_wq_set_callback", "bpf_wq_set_callback_impl")
@compiled
def work_callback(calls: HostCalls, timers: Timers, address: int, callback: int, flags: int) -> int:
    return -EINVAL if flags & U32 else set_callback(calls, timers, address, callback)


@helper("bpf_wq_start")
@compiled
def work_start(timers: Timers, address: int, flags: int) -> int:
    work = timers.at(address)
    if flags & U32 or not work or not load(work, CALLBACK, 8):
        return -EINVAL
    if not load(work, START, 8):
        timers.start(work, 0)
    return 0


@helper("bpf_task_work_schedule_signal", "bpf_task_work_schedule_signal_impl")
@helper("bpf_task_work_schedule_resume", "bpf_task_work_schedule_resume_impl")
@compiled
def task_work(
    maps: MapTable,
    calls: HostCalls,
    timers: Timers,
    task: int,
    address: int,
    handle: int,
    callback: int,
) -> int:
    _create(maps, timers, _TASK_WORK, address, handle)
    if (work := timers.at(address)) and load(work, START, 8):
        return -EBUSY
    return set_callback(calls, timers, address, callback) or work_start(timers, address, 0)
