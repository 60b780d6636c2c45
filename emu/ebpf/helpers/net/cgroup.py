"""The result of the system call that a cgroup program guards, and sysctl's names and values."""

from emu.ebpf.contexts.cgroup import Sysctl
from emu.ebpf.contexts.structs import GuestStruct, StructContext
from emu.ebpf.helpers.net.skb import fill
from emu.ebpf.helpers.registry import helper
from emu.ebpf.isa.integers import s32
from emu.ebpf.runtime.errno import E2BIG, EINVAL
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import Memory
from emu.errors import Fault

_BASE_NAME = 1


class _LsmResult:
    """For the security hooks of a cgroup, whose contexts have no place for it."""

    invocation, value = -1, 0


def _with_result(run: Invocation) -> GuestStruct:
    context = run.context
    if not isinstance(context, StructContext) or "retval" not in context.struct.layout.fields:
        raise Fault(f"this helper is not for {context.type.name} programs", kind="helper")
    return context.struct


@helper("bpf_get_retval")
def get_result(run: Invocation, lsm: _LsmResult) -> int:
    if run.context.type.name == "lsm":
        return lsm.value if lsm.invocation == run.index else 0
    return int(_with_result(run)["retval"])


@helper("bpf_set_retval")
def set_result(run: Invocation, lsm: _LsmResult, value: int) -> int:
    if run.context.type.name == "lsm":
        lsm.invocation, lsm.value = run.index, s32(value)
    else:
        _with_result(run)["retval"] = s32(value)
    return 0


def _text(struct: GuestStruct, name: str) -> bytes:
    return bytes(struct.view(name)).partition(b"\0")[0]


def _copy_out(memory: Memory, text: bytes, buffer: int, size: int) -> int:
    if not size:
        return -E2BIG
    result = -EINVAL if not text else len(text) if len(text) < size else -E2BIG
    return fill(memory, buffer, size, text[: size - 1], result)


@helper("bpf_sysctl_get_name")
def sysctl_name(
    run: Invocation, memory: Memory, ctx: int, buffer: int, size: int, flags: int
) -> int:
    name = _text(run.context_at(ctx, Sysctl).struct, "name")
    if b"/" not in name:  # as the sysctl command spells it
        name = name.replace(b".", b"/")
    if flags & _BASE_NAME:
        name = name.rpartition(b"/")[2]
    if size:
        memory.write(buffer, name[: size - 1] + b"\0")
    return len(name) if len(name) < size else -E2BIG


@helper("bpf_sysctl_get_current_value")
def sysctl_value(run: Invocation, memory: Memory, ctx: int, buffer: int, size: int) -> int:
    return _copy_out(memory, _text(run.context_at(ctx, Sysctl).struct, "value"), buffer, size)


@helper("bpf_sysctl_get_new_value")
def sysctl_new_value(run: Invocation, memory: Memory, ctx: int, buffer: int, size: int) -> int:
    struct = run.context_at(ctx, Sysctl).struct
    return _copy_out(memory, _text(struct, "new_value") if struct["write"] else b"", buffer, size)


@helper("bpf_sysctl_set_new_value")
def set_sysctl_new_value(run: Invocation, memory: Memory, ctx: int, source: int, size: int) -> int:
    struct = run.context_at(ctx, Sysctl).struct
    if not (size and struct["write"] and _text(struct, "new_value")):
        return -EINVAL
    if size >= struct.layout["new_value"].size:
        return -E2BIG
    struct["new_value"] = memory.read(source, size)
    return 0
