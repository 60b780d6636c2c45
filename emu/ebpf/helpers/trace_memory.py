"""Helpers that read and write kernel and user memory, and that give pointers into it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from emu.ebpf.errno import EFAULT, EINVAL, ENAMETOOLONG, ENOENT
from emu.ebpf.helpers.registry import helper
from emu.ebpf.helpers.trace_text import write_string
from emu.ebpf.integers import U32
from emu.ebpf.kernel.memory import read_error
from emu.ebpf.maps.kinds import POSSIBLE_CPUS
from emu.errors import Fault

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine

_PAD_WITH_ZEROS = 1
_PATH_BYTES = 4096


def copy(machine: BpfMachine, into: int, size: int, address: int, *, user: bool | None) -> int:
    out = machine.memory.view(into, size & U32, write=True)
    data = machine.kernel.memory.read(address, len(out), user=user)
    out[:] = bytes(len(out)) if data is None else data
    error = read_error(address, user=user) if data is None else 0
    return error if out or error != -EFAULT else 0


def copy_string(
    machine: BpfMachine, into: int, size: int, address: int, *, user: bool | None
) -> int:
    """The length with the closing zero. The rest of the destination stays as it was."""
    if not (out := machine.memory.view(into, size & U32, write=True)):
        return 0
    text = machine.kernel.memory.read_string(address, len(out) - 1, user=user)
    if text is None:
        out[:] = bytes(len(out))
        return read_error(address, user=user)
    write_string(out, text)
    return len(text) + 1


def _declare_reads(name: str, *, user: bool | None) -> None:
    @helper(name)
    def read(machine: BpfMachine, into: int, size: int, address: int) -> int:
        return copy(machine, into, size, address, user=user)

    @helper(f"{name}_str")
    def read_string(machine: BpfMachine, into: int, size: int, address: int) -> int:
        return copy_string(machine, into, size, address, user=user)


_declare_reads("bpf_probe_read", user=None)
_declare_reads("bpf_probe_read_kernel", user=False)
_declare_reads("bpf_probe_read_user", user=True)


@helper("bpf_copy_from_user")
def copy_from_user(machine: BpfMachine, into: int, size: int, address: int) -> int:
    return copy(machine, into, size, address, user=True)


@helper("bpf_copy_from_user_task")
def copy_from_task(
    machine: BpfMachine, into: int, size: int, address: int, task: int, flags: int
) -> int:
    """All tasks share one user memory."""
    return -EINVAL if flags else copy(machine, into, size, address, user=True)


@helper("bpf_copy_from_user_str")
def copy_user_string(machine: BpfMachine, into: int, size: int, address: int, flags: int) -> int:
    if flags & ~_PAD_WITH_ZEROS:
        return -EINVAL
    out = machine.memory.view(into, size & U32, write=True)
    before = bytes(len(out)) if flags else bytes(out)
    length = copy_string(machine, into, size, address, user=True)
    out[max(length, 0) :] = before[max(length, 0) :]
    return length


@helper("bpf_copy_from_user_task_str")
def copy_task_string(
    machine: BpfMachine, into: int, size: int, address: int, task: int, flags: int
) -> int:
    return copy_user_string(machine, into, size, address, flags)


@helper("bpf_probe_write_user")
def write_user(machine: BpfMachine, address: int, source: int, size: int) -> int:
    data = machine.memory.read(source, size & U32)
    target = machine.kernel.memory.mapped(address, user=True)
    if len(target) < len(data):
        return -EFAULT
    machine.memory.write(address, data)
    return 0


@helper("bpf_per_cpu_ptr")
def per_cpu(machine: BpfMachine, address: int, cpu: int) -> int:
    """Every CPU sees the same copy."""
    return address if cpu & U32 < POSSIBLE_CPUS else 0


@helper("bpf_this_cpu_ptr", "bpf_rdonly_cast")
def same_pointer(machine: BpfMachine, address: int) -> int:
    return address


@helper("bpf_cast_to_kern_ctx")
def kernel_context(machine: BpfMachine, ctx: int) -> int:
    """A tracing program's context is the kernel's own struct already."""
    if (
        machine.context.type.context.startswith("tracing.")
        and machine.context.type.name != "perf_event"
    ):
        return ctx
    raise Fault(
        f"the kernel's struct behind a {machine.context.type.name} context has no model",
        kind="helper",
        hint="make one with session.kernel.new, and mock bpf_cast_to_kern_ctx to give its address",
    )


@helper("bpf_sock_from_file")
def socket_of_file(machine: BpfMachine, file: int) -> int:
    """A file is a socket's if its `private_data` was made as a `struct socket`."""
    kernel = machine.kernel
    of = kernel.values.type_at.get(file)
    if of is None or not kernel.types.has_path(of, "private_data"):
        return 0
    address: int = kernel.read(file, field="private_data")
    behind = kernel.values.type_at.get(address)
    return address if behind and behind.name == "socket" else 0


@helper("bpf_d_path", "bpf_path_d_path")
def path_name(machine: BpfMachine, path: int, into: int, size: int) -> int:
    if not (out := machine.memory.view(into, size & U32, write=True)):
        return 0
    if (text := machine.kernel.values.path_at(path)) is None:
        return -ENOENT
    if len(text) >= min(len(out), _PATH_BYTES):
        return -ENAMETOOLONG
    # Linux builds it at the buffer's end and then moves it, which leaves both copies.
    write_string(out[len(out) - len(text) - 1 :], text)
    write_string(out, text)
    return len(text) + 1


@helper("bpf_kallsyms_lookup_name")
def find_symbol(machine: BpfMachine, name: int, size: int, flags: int, result: int) -> int:
    machine.memory.write_int(result, 8, 0)
    text = machine.memory.read(name, size & U32)
    if flags or len(text) <= 1 or text[-1]:
        return -EINVAL
    wanted = text.partition(b"\0")[0].decode(errors="replace")
    address = machine.kernel.symbols.addresses.get(wanted, 0)
    machine.memory.write_int(result, 8, address)
    return 0 if address else -ENOENT
