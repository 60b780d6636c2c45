"""Helpers about the place where a program is attached, and about hardware that is not there."""

from __future__ import annotations

from typing import TYPE_CHECKING

from emu.ebpf.errno import EBADF, EINVAL, ENOENT, EOPNOTSUPP
from emu.ebpf.helpers.registry import helper
from emu.ebpf.integers import U32, signed

if TYPE_CHECKING:
    from emu.ebpf.contexts.tracing_base import TracingContext
    from emu.ebpf.contexts.tracing_calls import BtfArguments
    from emu.ebpf.machine import BpfMachine

_COUNTER_BYTES = 24


def _context(machine: BpfMachine, ctx: int) -> TracingContext:
    from emu.ebpf.contexts.tracing_base import TracingContext

    return machine.context_at(ctx, TracingContext)


def _call(machine: BpfMachine, ctx: int) -> BtfArguments:
    from emu.ebpf.contexts.tracing_calls import BtfArguments

    return machine.context_at(ctx, BtfArguments)


@helper("bpf_get_func_ip")
def function_address(machine: BpfMachine, ctx: int) -> int:
    return _context(machine, ctx).func_ip


@helper("bpf_get_attach_cookie")
def attach_cookie(machine: BpfMachine, ctx: int) -> int:
    return _context(machine, ctx).attach_cookie


@helper("bpf_get_func_arg_cnt")
def argument_count(machine: BpfMachine, ctx: int) -> int:
    return _call(machine, ctx).argument_count()


@helper("bpf_get_func_arg")
def argument(machine: BpfMachine, ctx: int, index: int, into: int) -> int:
    if index & U32 >= argument_count(machine, ctx):
        return -EINVAL
    machine.memory.write(into, machine.memory.read(ctx + 8 * (index & U32), 8))
    return 0


@helper("bpf_get_func_ret")
def result(machine: BpfMachine, ctx: int, into: int) -> int:
    if not _call(machine, ctx).has_result:
        return -EOPNOTSUPP
    machine.memory.write(into, machine.memory.read(ctx + 8 * argument_count(machine, ctx), 8))
    return 0


@helper("bpf_override_return")
def override_return(machine: BpfMachine, ctx: int, value: int) -> int:
    _context(machine, ctx)
    machine.kernel.record("override_return", value=signed(value))
    return 0


@helper("bpf_bprm_opts_set")
def set_exec_options(machine: BpfMachine, program: int, flags: int) -> int:
    if flags > 1:
        return -EINVAL
    machine.kernel.record("secure_exec", value=bool(flags))
    return 0


@helper("bpf_tcp_send_ack")
def send_ack(machine: BpfMachine, socket: int, sequence: int) -> int:
    machine.kernel.record("tcp_ack", sequence=sequence & U32)
    return 0


@helper("bpf_perf_prog_read_value")
def own_counter(machine: BpfMachine, ctx: int, into: int, size: int) -> int:
    """The event has counted one period for each sample, and has run since the machine began."""
    out = machine.memory.view(into, size & U32, write=True)
    if len(out) != _COUNTER_BYTES:
        out[:] = bytes(len(out))
        return -EINVAL
    count = _context(machine, ctx).fields.get("sample_period", 0) * (machine.invocation + 1)
    for index, value in enumerate((count, machine.now, machine.now)):
        machine.memory.write_int(into + 8 * index, 8, value)
    return 0


@helper("bpf_get_branch_snapshot")
def branch_snapshot(machine: BpfMachine, into: int, size: int, flags: int) -> int:
    """The processor records no branches."""
    return -EINVAL if flags else -ENOENT


@helper("bpf_read_branch_records")
def branch_records(machine: BpfMachine, ctx: int, into: int, size: int, flags: int) -> int:
    return -EINVAL if flags > 1 else -ENOENT


@helper("bpf_ima_inode_hash", "bpf_ima_file_hash")
def measured_hash(machine: BpfMachine) -> int:
    """No file has been measured."""
    return -EOPNOTSUPP


@helper("bpf_sys_close")
def close(machine: BpfMachine, descriptor: int) -> int:
    """The caller has no open files."""
    return -EBADF


@helper("bpf_btf_find_by_name_kind")
def find_type(machine: BpfMachine, name: int, size: int, kind: int, flags: int) -> int:
    text = machine.memory.read(name, size & U32)
    if flags & U32 or len(text) <= 1 or text[-1]:
        return -EINVAL
    btf, wanted = machine.kernel_btf, text.partition(b"\0")[0].decode(errors="replace")
    named = btf.ids_by_name.get(wanted, ()) if btf else ()
    return next((each for each in named if btf and btf[each].kind == kind & U32), -ENOENT)
