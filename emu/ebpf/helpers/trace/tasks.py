"""Helpers about tasks: their ids, stacks, memory areas and signals."""

from emu.ebpf.helpers.calls import HostCalls
from emu.ebpf.helpers.registry import helper
from emu.ebpf.helpers.trace.text import write_string
from emu.ebpf.isa.integers import U32
from emu.ebpf.maps.stacks import StackTraces, frame_bytes, write_frames
from emu.ebpf.maps.table import MapTable
from emu.ebpf.model.cgroups import ancestor_of
from emu.ebpf.model.tasks import Task, Tasks
from emu.ebpf.runtime.errno import EFAULT, EINVAL, ENOENT, EOPNOTSUPP
from emu.ebpf.runtime.memory import Memory
from emu.ebpf.runtime.output import Output
from emu.errors import Fault
from emu.jit import Array, compiled, store, u64

_SKIP, _USER_STACK, _FAST_COMPARE, _REUSE, _BUILD_ID = 0xFF, 1 << 8, 1 << 9, 1 << 10, 1 << 11
_DEEPEST_STACK = 127
_LAST_SIGNAL = 64
_PROCESS_ID, _THREAD_ID = 1, 0  # Linux's enum pid_type


def _task_at(tasks: Tasks, address: int) -> Task:
    if task := tasks.by_address.get(address):
        return task
    raise Fault(
        f"this helper takes a task, and there is none at {address:#x}",
        kind="helper",
        hint="give the program one, as in --ctx arg0=@task",
    )


@helper("bpf_get_current_pid_tgid")
@compiled
def pid_tgid(tasks: Tasks) -> int:
    return tasks.current.pid_tgid


@helper("bpf_get_current_uid_gid")
@compiled
def uid_gid(tasks: Tasks) -> int:
    return tasks.current.uid_gid


@helper("bpf_get_current_comm")
@compiled
def comm(memory: Memory, tasks: Tasks, into: int, size: int) -> int:
    out = memory.view(into, size & U32, write=True)
    out[:] = bytes(len(out))
    write_string(out, tasks.current.comm)
    return 0


@helper("bpf_get_current_task", "bpf_get_current_task_btf")
@compiled
def current_task(tasks: Tasks) -> int:
    return tasks.current.address


@helper("bpf_get_current_cgroup_id")
@compiled
def cgroup_id(tasks: Tasks) -> int:
    return tasks.current.cgroup_id


@helper("bpf_get_current_ancestor_cgroup_id")
@compiled
def ancestor_cgroup_id(tasks: Tasks, level: int) -> int:
    return ancestor_of(tasks.current.cgroup_id, level)


@helper("bpf_get_ns_current_pid_tgid")
@compiled
def ids_in_namespace(
    memory: Memory, tasks: Tasks, device: int, inode: int, into: int, size: int
) -> int:
    out = memory.view(into, size & U32, write=True)
    if len(out) != 8 or device != tasks.current.ns_dev or inode != tasks.current.pid_ns:
        out[:] = bytes(len(out))
        return -EINVAL
    store(out, 0, 8, pid_tgid(tasks))
    return 0


@helper("bpf_task_pt_regs")
def task_registers(tasks: Tasks, task: int) -> int:
    return _task_at(tasks, task).registers


@helper("bpf_task_acquire", "bpf_cgroup_acquire")
@compiled
def acquire(address: int) -> int:
    """Nothing is ever freed, so references are not counted."""
    return address


@helper(
    *("bpf_task_release", "bpf_cgroup_release", "bpf_rcu_read_lock", "bpf_rcu_read_unlock"),
    *("bpf_preempt_disable", "bpf_preempt_enable", "bpf_local_irq_save", "bpf_local_irq_restore"),
)
@compiled
def guard() -> int:
    """These return nothing, and guard against others, of which there are none."""
    return 0


@helper("bpf_task_from_pid", "bpf_task_from_vpid")
def task_from_pid(tasks: Tasks, pid: int) -> int:
    candidates = (tasks.current, *reversed(tasks.all)) if pid & U32 else ()
    return next((task.address for task in candidates if task.facts["pid"] == pid & U32), 0)


@helper("bpf_find_vma", needs_position=True)
def find_vma(
    calls: HostCalls, tasks: Tasks, task: int, address: int, callback: int, data: int, flags: int
) -> int:
    if flags:
        return -EINVAL
    for span, vma in _task_at(tasks, task).vmas if task else ():
        if address in span:
            calls.call_back(callback, task, vma, data)
            return 0
    return -ENOENT


@compiled
def _frames(task: Task, flags: int) -> Array[u64]:
    stack = task.user_stack if flags & _USER_STACK else task.kernel_stack
    return stack[flags & _SKIP : _DEEPEST_STACK]


@helper("bpf_get_stackid")
@compiled
def stack_id(maps: MapTable, tasks: Tasks, ctx: int, handle: int, flags: int) -> int:
    stacks = maps.at(handle, StackTraces)
    if flags & ~(_SKIP | _USER_STACK | _FAST_COMPARE | _REUSE):
        return -EINVAL
    return stacks.add(_frames(tasks.current, flags), reuse=bool(flags & _REUSE))


@helper("bpf_get_stack")
@compiled
def stack(memory: Memory, tasks: Tasks, ctx: int, into: int, size: int, flags: int) -> int:
    return _copy_stack(memory, tasks, tasks.current, into, size, flags)


@helper("bpf_get_task_stack")
def task_stack(memory: Memory, tasks: Tasks, task: int, into: int, size: int, flags: int) -> int:
    return _copy_stack(memory, tasks, _task_at(tasks, task), into, size, flags)


@compiled
def _copy_stack(memory: Memory, tasks: Tasks, task: Task, into: int, size: int, flags: int) -> int:
    out = memory.view(into, size & U32, write=True)
    out[:] = bytes(len(out))
    is_user, with_build_ids = flags & _USER_STACK, flags & _BUILD_ID != 0
    if flags & ~(_SKIP | _USER_STACK | _BUILD_ID) or (with_build_ids and not is_user):
        return -EINVAL
    if len(out) % frame_bytes(with_build_ids):
        return -EINVAL
    if is_user and task is not tasks.current:
        return -EOPNOTSUPP
    if len(_frames(task, is_user)) < max(flags & _SKIP, 1):
        return -EFAULT
    return write_frames(out, _frames(task, flags), with_build_ids)


@helper("bpf_send_signal")
def signal_process(output: Output, tasks: Tasks, signal: int) -> int:
    return _signal(output, tasks.current, signal, thread=False)


@helper("bpf_send_signal_thread")
def signal_thread(output: Output, tasks: Tasks, signal: int) -> int:
    return _signal(output, tasks.current, signal, thread=True)


@helper("bpf_send_signal_task")
def signal_task(output: Output, tasks: Tasks, task: int, signal: int, kind: int) -> int:
    if kind & U32 not in (_PROCESS_ID, _THREAD_ID):
        return -EINVAL
    return _signal(output, _task_at(tasks, task), signal, thread=kind & U32 == _THREAD_ID)


def _signal(output: Output, task: Task, signal: int, *, thread: bool) -> int:
    if signal & U32 > _LAST_SIGNAL:
        return -EINVAL
    pid = task.facts["pid" if thread else "tgid"]
    output.record("signal", signal=signal & U32, pid=pid, thread=thread)
    return 0
