"""Helpers about tasks: their ids, stacks, memory areas and signals."""

import struct
from collections.abc import Sequence

from emu.ebpf.helpers.calls import HostCalls
from emu.ebpf.helpers.registry import helper
from emu.ebpf.isa.integers import U32
from emu.ebpf.maps.stacks import StackTraces
from emu.ebpf.maps.table import MapTable
from emu.ebpf.model.tasks import Task, Tasks
from emu.ebpf.runtime.data import ROOT_CGROUP
from emu.ebpf.runtime.errno import EFAULT, EINVAL, ENOENT, EOPNOTSUPP
from emu.ebpf.runtime.memory import Memory
from emu.ebpf.runtime.output import Output
from emu.errors import Fault

_SKIP, _USER_STACK, _FAST_COMPARE, _REUSE, _BUILD_ID = 0xFF, 1 << 8, 1 << 9, 1 << 10, 1 << 11
_DEEPEST_STACK = 127
_FRAME = struct.Struct("<Q")
_FRAME_WITHOUT_BUILD_ID = struct.Struct("<I20xQ")
_PLAIN_ADDRESS = 2  # the status of such a frame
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
def pid_tgid(tasks: Tasks) -> int:
    facts = tasks.current.facts
    return int(facts["tgid"] << 32 | facts["pid"])


@helper("bpf_get_current_uid_gid")
def uid_gid(tasks: Tasks) -> int:
    facts = tasks.current.facts
    return int(facts["gid"] << 32 | facts["uid"])


@helper("bpf_get_current_comm")
def comm(memory: Memory, tasks: Tasks, into: int, size: int) -> int:
    out = memory.view(into, size & U32, write=True)
    name = tasks.current.facts["comm"].encode()
    out[:] = name[: max(len(out) - 1, 0)].ljust(len(out), b"\0")
    return 0


@helper("bpf_get_current_task", "bpf_get_current_task_btf")
def current_task(tasks: Tasks) -> int:
    return tasks.current.address


@helper("bpf_get_current_cgroup_id")
def cgroup_id(tasks: Tasks) -> int:
    return int(tasks.current.facts["cgroup_id"])


@helper("bpf_get_current_ancestor_cgroup_id")
def ancestor_cgroup_id(tasks: Tasks, level: int) -> int:
    """Every other cgroup lies just below the root."""
    own = cgroup_id(tasks)
    return {0: ROOT_CGROUP, 1: 0 if own == ROOT_CGROUP else own}.get(level & U32, 0)


@helper("bpf_get_ns_current_pid_tgid")
def ids_in_namespace(
    memory: Memory, tasks: Tasks, device: int, inode: int, into: int, size: int
) -> int:
    out = memory.view(into, size & U32, write=True)
    facts = tasks.current.facts
    if len(out) != 8 or (device, inode) != (facts["ns_dev"], facts["pid_ns"]):
        out[:] = bytes(len(out))
        return -EINVAL
    out[:] = pid_tgid(tasks).to_bytes(8, "little")
    return 0


@helper("bpf_task_pt_regs")
def task_registers(tasks: Tasks, task: int) -> int:
    return _task_at(tasks, task).registers


@helper("bpf_task_acquire", "bpf_cgroup_acquire")
def acquire(address: int) -> int:
    """Nothing is ever freed, so references are not counted."""
    return address


@helper(
    *("bpf_task_release", "bpf_cgroup_release", "bpf_rcu_read_lock", "bpf_rcu_read_unlock"),
    *("bpf_preempt_disable", "bpf_preempt_enable", "bpf_local_irq_save", "bpf_local_irq_restore"),
)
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


def _frames(task: Task, flags: int) -> Sequence[int]:
    stack: Sequence[int] = task.facts["user_stack" if flags & _USER_STACK else "kernel_stack"]
    return stack[flags & _SKIP : _DEEPEST_STACK]


@helper("bpf_get_stackid")
def stack_id(maps: MapTable, tasks: Tasks, ctx: int, handle: int, flags: int) -> int:
    stacks = maps.at(handle, StackTraces)
    if flags & ~(_SKIP | _USER_STACK | _FAST_COMPARE | _REUSE):
        return -EINVAL
    return stacks.add(_frames(tasks.current, flags), reuse=bool(flags & _REUSE))


@helper("bpf_get_stack")
def stack(memory: Memory, tasks: Tasks, ctx: int, into: int, size: int, flags: int) -> int:
    return _copy_stack(memory, tasks, tasks.current, into, size, flags)


@helper("bpf_get_task_stack")
def task_stack(memory: Memory, tasks: Tasks, task: int, into: int, size: int, flags: int) -> int:
    return _copy_stack(memory, tasks, _task_at(tasks, task), into, size, flags)


def _copy_stack(memory: Memory, tasks: Tasks, task: Task, into: int, size: int, flags: int) -> int:
    out = memory.view(into, size & U32, write=True)
    out[:] = bytes(len(out))
    frame, status = (
        (_FRAME_WITHOUT_BUILD_ID, (_PLAIN_ADDRESS,)) if flags & _BUILD_ID else (_FRAME, ())
    )
    is_user = flags & _USER_STACK
    if (
        flags & ~(_SKIP | _USER_STACK | _BUILD_ID)
        or (status and not is_user)
        or len(out) % frame.size
    ):
        return -EINVAL
    if is_user and task is not tasks.current:
        return -EOPNOTSUPP
    if len(_frames(task, is_user)) < max(flags & _SKIP, 1):
        return -EFAULT
    data = b"".join(frame.pack(*status, address) for address in _frames(task, flags))[: len(out)]
    out[: len(data)] = data
    return len(data)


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
