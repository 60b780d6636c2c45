"""The result of the system call that a cgroup program guards, and sysctl's names and values."""

from __future__ import annotations

from typing import TYPE_CHECKING

from emu.ebpf.contexts.cgroup import Sysctl
from emu.ebpf.contexts.structs import GuestStruct, StructContext
from emu.ebpf.errno import E2BIG, EINVAL
from emu.ebpf.helpers.net_skb import fill
from emu.ebpf.helpers.registry import helper
from emu.ebpf.integers import s32
from emu.errors import Fault

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine

_BASE_NAME = 1


class _LsmResult:
    """For the security hooks of a cgroup, whose contexts have no place for it."""

    def __init__(self, machine: BpfMachine) -> None:
        self.invocation, self.value = -1, 0


def _with_result(machine: BpfMachine) -> GuestStruct:
    context = machine.context
    if not isinstance(context, StructContext) or "retval" not in context.struct.layout.fields:
        raise Fault(f"this helper is not for {context.type.name} programs", kind="helper")
    return context.struct


@helper("bpf_get_retval")
def get_result(machine: BpfMachine) -> int:
    if machine.context.type.name == "lsm":
        result = machine.part(_LsmResult)
        return result.value if result.invocation == machine.invocation else 0
    return int(_with_result(machine)["retval"])


@helper("bpf_set_retval")
def set_result(machine: BpfMachine, value: int) -> int:
    if machine.context.type.name == "lsm":
        result = machine.part(_LsmResult)
        result.invocation, result.value = machine.invocation, s32(value)
    else:
        _with_result(machine)["retval"] = s32(value)
    return 0


def _text(struct: GuestStruct, name: str) -> bytes:
    return bytes(struct.view(name)).partition(b"\0")[0]


def _copy_out(machine: BpfMachine, text: bytes, buffer: int, size: int) -> int:
    if not size:
        return -E2BIG
    result = -EINVAL if not text else len(text) if len(text) < size else -E2BIG
    return fill(machine, buffer, size, text[: size - 1], result)


@helper("bpf_sysctl_get_name")
def sysctl_name(machine: BpfMachine, ctx: int, buffer: int, size: int, flags: int) -> int:
    name = _text(machine.context_at(ctx, Sysctl).struct, "name")
    if b"/" not in name:  # as the sysctl command spells it
        name = name.replace(b".", b"/")
    if flags & _BASE_NAME:
        name = name.rpartition(b"/")[2]
    if size:
        machine.memory.write(buffer, name[: size - 1] + b"\0")
    return len(name) if len(name) < size else -E2BIG


@helper("bpf_sysctl_get_current_value")
def sysctl_value(machine: BpfMachine, ctx: int, buffer: int, size: int) -> int:
    return _copy_out(machine, _text(machine.context_at(ctx, Sysctl).struct, "value"), buffer, size)


@helper("bpf_sysctl_get_new_value")
def sysctl_new_value(machine: BpfMachine, ctx: int, buffer: int, size: int) -> int:
    struct = machine.context_at(ctx, Sysctl).struct
    return _copy_out(machine, _text(struct, "new_value") if struct["write"] else b"", buffer, size)


@helper("bpf_sysctl_set_new_value")
def set_sysctl_new_value(machine: BpfMachine, ctx: int, source: int, size: int) -> int:
    struct = machine.context_at(ctx, Sysctl).struct
    if not (size and struct["write"] and _text(struct, "new_value")):
        return -EINVAL
    if size >= struct.layout["new_value"].size:
        return -E2BIG
    struct["new_value"] = machine.memory.read(source, size)
    return 0
