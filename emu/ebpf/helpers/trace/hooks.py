"""Helpers about the place where a program is attached, and about hardware that is not there."""

from emu.ebpf.contexts.tracing.base import TracingContext
from emu.ebpf.contexts.tracing.calls import BtfArguments
from emu.ebpf.helpers.registry import helper
from emu.ebpf.isa.integers import U32, signed
from emu.ebpf.runtime.clock import Clock
from emu.ebpf.runtime.errno import EBADF, EINVAL, ENOENT, EOPNOTSUPP
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import Memory
from emu.ebpf.runtime.output import Output
from emu.ebpf.runtime.programs import Programs
from emu.jit import compiled

_COUNTER_BYTES = 24


@compiled
def _context(run: Invocation, ctx: int) -> TracingContext:
    return run.context_at(ctx, TracingContext)


def _call(run: Invocation, ctx: int) -> BtfArguments:
    return run.context_at(ctx, BtfArguments)


@helper("bpf_get_func_ip")
@compiled
def function_address(run: Invocation, ctx: int) -> int:
    return _context(run, ctx).func_ip


@helper("bpf_get_attach_cookie")
@compiled
def attach_cookie(run: Invocation, ctx: int) -> int:
    return _context(run, ctx).attach_cookie


@helper("bpf_get_func_arg_cnt")
def argument_count(run: Invocation, ctx: int) -> int:
    return _call(run, ctx).argument_count()


@helper("bpf_get_func_arg")
def argument(run: Invocation, memory: Memory, ctx: int, index: int, into: int) -> int:
    if index & U32 >= argument_count(run, ctx):
        return -EINVAL
    memory.write(into, memory.read(ctx + 8 * (index & U32), 8))
    return 0


@helper("bpf_get_func_ret")
def result(run: Invocation, memory: Memory, ctx: int, into: int) -> int:
    if not _call(run, ctx).has_result:
        return -EOPNOTSUPP
    memory.write(into, memory.read(ctx + 8 * argument_count(run, ctx), 8))
    return 0


@helper("bpf_override_return")
def override_return(run: Invocation, output: Output, ctx: int, value: int) -> int:
    _context(run, ctx)
    output.record("override_return", value=signed(value))
    return 0


@helper("bpf_bprm_opts_set")
def set_exec_options(output: Output, program: int, flags: int) -> int:
    if flags > 1:
        return -EINVAL
    output.record("secure_exec", value=bool(flags))
    return 0


@helper("bpf_tcp_send_ack")
def send_ack(output: Output, socket: int, sequence: int) -> int:
    output.record("tcp_ack", sequence=sequence & U32)
    return 0


@helper("bpf_perf_prog_read_value")
def own_counter(
    run: Invocation, memory: Memory, clock: Clock, ctx: int, into: int, size: int
) -> int:
    """The event has counted one period for each sample, and has run since the machine began."""
    out = memory.view(into, size & U32, write=True)
    if len(out) != _COUNTER_BYTES:
        out[:] = bytes(len(out))
        return -EINVAL
    count = _context(run, ctx).fields.get("sample_period", 0) * (run.index + 1)
    for index, value in enumerate((count, clock.now, clock.now)):
        memory.write_int(into + 8 * index, 8, value)
    return 0


@helper("bpf_get_branch_snapshot")
def branch_snapshot(into: int, size: int, flags: int) -> int:
    """The processor records no branches."""
    return -EINVAL if flags else -ENOENT


@helper("bpf_read_branch_records")
def branch_records(ctx: int, into: int, size: int, flags: int) -> int:
    return -EINVAL if flags > 1 else -ENOENT


@helper("bpf_ima_inode_hash", "bpf_ima_file_hash")
def measured_hash() -> int:
    """No file has been measured."""
    return -EOPNOTSUPP


@helper("bpf_sys_close")
def close(descriptor: int) -> int:
    """The caller has no open files."""
    return -EBADF


@helper("bpf_btf_find_by_name_kind")
def find_type(
    memory: Memory, programs: Programs, name: int, size: int, kind: int, flags: int
) -> int:
    text = memory.read(name, size & U32)
    if flags & U32 or len(text) <= 1 or text[-1]:
        return -EINVAL
    btf, wanted = programs.kernel_btf, text.partition(b"\0")[0].decode(errors="replace")
    named = btf.ids_by_name.get(wanted, ()) if btf else ()
    return next((each for each in named if btf and btf[each].kind == kind & U32), -ENOENT)
