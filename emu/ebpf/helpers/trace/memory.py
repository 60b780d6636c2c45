"""Helpers that read and write kernel and user memory, and that give pointers into it."""

from emu.ebpf.helpers.registry import helper
from emu.ebpf.helpers.trace.text import write_string
from emu.ebpf.isa.integers import U32
from emu.ebpf.maps.flags import POSSIBLE_CPUS
from emu.ebpf.maps.heap import Heap
from emu.ebpf.model.memory import (
    OF_EITHER,
    OF_KERNEL,
    OF_USER,
    KernelMemory,
    Side,
    read_error,
)
from emu.ebpf.model.symbols import Symbols
from emu.ebpf.model.tasks import Tasks
from emu.ebpf.runtime.errno import EFAULT, EINVAL, ENAMETOOLONG, ENOENT
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import Memory
from emu.errors import Fault
from emu.jit import Record, compiled, u64

_PAD_WITH_ZEROS = 1
_MOST_PER_CPU_BYTES = 32 << 10
_PATH_BYTES = 4096


@compiled(inline=True)
def _copy(
    memory: Memory, kernel: KernelMemory, into: int, size: int, address: int, sides: int
) -> int:
    out = memory.view(into, size & U32, write=True)
    if kernel.copy(out, address, sides):
        return 0
    error = read_error(address, sides)
    return error if out or error != -EFAULT else 0


@compiled
def _copy_string(kernel: KernelMemory, out: memoryview, address: int, sides: int) -> int:
    """The length with the closing zero. The rest of the destination stays as it was."""
    if not out:
        return 0
    if not (data := kernel.bytes_at(address, sides)):
        out[:] = bytes(len(out))
        return read_error(address, sides)
    write_string(out, text := kernel.string_at(data, len(out) - 1))
    return len(text) + 1


@helper("bpf_probe_read")
@compiled
def read(memory: Memory, kernel: KernelMemory, into: int, size: int, address: int) -> int:
    return _copy(memory, kernel, into, size, address, OF_EITHER)


@helper("bpf_probe_read_str")
@compiled
def read_string(memory: Memory, kernel: KernelMemory, into: int, size: int, address: int) -> int:
    return _copy_string(kernel, memory.view(into, size & U32, write=True), address, OF_EITHER)


@helper("bpf_probe_read_kernel")
@compiled
def read_kernel(memory: Memory, kernel: KernelMemory, into: int, size: int, address: int) -> int:
    return _copy(memory, kernel, into, size, address, OF_KERNEL)


@helper("bpf_probe_read_kernel_str")
@compiled
def read_kernel_string(
    memory: Memory, kernel: KernelMemory, into: int, size: int, address: int
) -> int:
    return _copy_string(kernel, memory.view(into, size & U32, write=True), address, OF_KERNEL)


@helper("bpf_probe_read_user", "bpf_copy_from_user")
@compiled
def read_user(memory: Memory, kernel: KernelMemory, into: int, size: int, address: int) -> int:
    return _copy(memory, kernel, into, size, address, OF_USER)


@helper("bpf_probe_read_user_str")
@compiled
def read_user_string(
    memory: Memory, kernel: KernelMemory, into: int, size: int, address: int
) -> int:
    return _copy_string(kernel, memory.view(into, size & U32, write=True), address, OF_USER)


@helper("bpf_copy_from_user_task")
@compiled
def copy_from_task(
    memory: Memory, kernel: KernelMemory, into: int, size: int, address: int, task: int, flags: int
) -> int:
    """All tasks share one user memory."""
    return -EINVAL if flags else read_user(memory, kernel, into, size, address)


@helper("bpf_copy_from_user_str")
@compiled
def copy_user_string(
    memory: Memory, kernel: KernelMemory, into: int, size: int, address: int, flags: int
) -> int:
    if flags & ~_PAD_WITH_ZEROS:
        return -EINVAL
    out = memory.view(into, size & U32, write=True)
    if out and not flags and not kernel.bytes_at(address, OF_USER):
        return -EFAULT
    length = _copy_string(kernel, out, address, OF_USER)
    if flags and length > 0:
        out[length:] = bytes(len(out) - length)
    return length


@helper("bpf_copy_from_user_task_str")
@compiled
def copy_task_string(
    memory: Memory, kernel: KernelMemory, into: int, size: int, address: int, task: int, flags: int
) -> int:
    return copy_user_string(memory, kernel, into, size, address, flags)


@helper("bpf_probe_write_user")
def write_user(memory: Memory, kernel: KernelMemory, address: int, source: int, size: int) -> int:
    data = memory.read(source, size & U32)
    target = kernel.mapped(address, user=True)
    if len(target) < len(data):
        return -EFAULT
    memory.write(address, data)
    return 0


class _IdleCpu(Record):
    """The other CPUs have done nothing, so their copy of every variable is zeros."""

    address: u64

    def __init__(self, kernel: KernelMemory) -> None:
        self._kernel = kernel

    def make(self) -> None:
        self.address = self._kernel.allocate(_MOST_PER_CPU_BYTES, Side.KERNEL)


@helper("bpf_per_cpu_ptr")
@compiled
def per_cpu(run: Invocation, heap: Heap, idle: _IdleCpu, address: int, cpu: int) -> int:
    if cpu & U32 >= POSSIBLE_CPUS:
        return 0
    if not cpu & U32 or run.has_old_rules:
        return address
    if (pool := heap.pool_of(address)) is not None:
        return address + pool.cpu_step * (cpu & U32)
    if not idle.address:
        idle.make()
    return idle.address


@helper("bpf_this_cpu_ptr", "bpf_rdonly_cast")
@compiled
def same_pointer(address: int) -> int:
    return address


@helper("bpf_cast_to_kern_ctx")
def kernel_context(run: Invocation, ctx: int) -> int:
    """A tracing program's context is the kernel's own struct already."""
    if run.context.type.is_tracing and run.context.type.name != "perf_event":
        return ctx
    raise Fault(
        f"the kernel's struct behind a {run.context.type.name} context has no model",
        kind="helper",
        hint="make one with session.kernel.new, and mock bpf_cast_to_kern_ctx to give its address",
    )


@helper("bpf_sock_from_file")
def socket_of_file(memory: Memory, tasks: Tasks, file: int) -> int:
    """A file is a socket's if its `private_data` was made as a `struct socket`."""
    of = tasks.values.type_at.get(file)
    if of is None or not tasks.types.has_path(of, "private_data"):
        return 0
    address: int = tasks.values.fetch(memory.rest(file), of, "private_data")
    behind = tasks.values.type_at.get(address)
    return address if behind and behind.name == "socket" else 0


@helper("bpf_d_path")
def path_name(memory: Memory, tasks: Tasks, path: int, into: int, size: int) -> int:
    if not (out := memory.view(into, size & U32, write=True)):
        return 0
    if (text := tasks.values.path_at(path)) is None:
        return -ENOENT
    if len(text) >= min(len(out), _PATH_BYTES):
        return -ENAMETOOLONG
    # Linux builds it at the buffer's end and then moves it, which leaves both copies.
    write_string(out[len(out) - len(text) - 1 :], text)
    write_string(out, text)
    return len(text) + 1


@helper("bpf_path_d_path")
def checked_path_name(
    run: Invocation, memory: Memory, tasks: Tasks, path: int, into: int, size: int
) -> int:
    if not size and not run.has_old_rules:
        return -EINVAL
    memory.view(into, size & run.size_mask, write=True)
    return path_name(memory, tasks, path, into, size)


@helper("bpf_kallsyms_lookup_name")
def find_symbol(
    run: Invocation, memory: Memory, symbols: Symbols, name: int, size: int, flags: int, result: int
) -> int:
    memory.write_int(result, 8, 0)
    text = memory.read(name, size & U32)
    if (flags if run.has_old_rules else flags & U32) or len(text) <= 1 or text[-1]:
        return -EINVAL
    wanted = text.partition(b"\0")[0].decode(errors="replace")
    address = symbols.addresses.get(wanted, 0)
    memory.write_int(result, 8, address)
    return 0 if address else -ENOENT
