"""How a process can end badly, in words."""

from emu.errors import Fault
from emu.native.arch.cpu import FETCHING, READING, WRITING

_ACCESSES = {READING: "read from", WRITING: "write to", FETCHING: "jump to"}


def bad_access(access: int, address: int, is_mapped: bool) -> Fault:
    forbidden = {READING: "readable", WRITING: "writable", FETCHING: "executable"}[access]
    state = f"not {forbidden}" if is_mapped else "not mapped"
    reason = f"segmentation fault (SIGSEGV): {_ACCESSES[access]} {address:#x}, which is {state}"
    return Fault(reason, kind="memory")


def illegal(text: str) -> Fault:
    return Fault(f"illegal instruction (SIGILL): {text}", kind="instruction")


def privileged(text: str) -> Fault:
    return Fault(f"privileged instruction: {text} is not for user code", kind="instruction")


def breakpoint_trap(text: str) -> Fault:
    return Fault(f"breakpoint trap (SIGTRAP): {text}", kind="signal")


def unsupported(what: str, detail: str, hint: str | None = None) -> Fault:
    return Fault(f"emu does not support {what}: {detail}", kind="unsupported", hint=hint)
