"""How a process can end badly, in words."""

from emu.errors import Fault
from emu.native.arch.cpu import FETCHING, READING, WRITING

SIGILL, SIGTRAP, SIGBUS, SIGFPE, SIGSEGV = 4, 5, 7, 8, 11
FROM_KERNEL = 0x80  # a signal's code that says nothing more

_ACCESSES = {READING: "read from", WRITING: "write to", FETCHING: "jump to"}
_CAUSES = {READING: 4, WRITING: 6, FETCHING: 20}  # x86's error codes for a page that is absent
_STACK_FAULT, _PROTECTION_FAULT, _PAGE_FAULT = 12, 13, 14


class Trapped(Fault):
    """A fault that Linux turns into a signal, with that `code`, which the program may handle.

    With no `address`, the signal has the instruction's. `trap` and `cause` are for x86's frames.
    """

    def __init__(
        self, reason: str, kind: str, signal: int, code: int, address: int | None = None
    ) -> None:
        super().__init__(reason, kind=kind)
        self.signal, self.code, self.address = signal, code, address
        self.trap = self.cause = 0


def bad_access(access: int, address: int, is_mapped: bool) -> Trapped:
    forbidden = {READING: "readable", WRITING: "writable", FETCHING: "executable"}[access]
    state = f"not {forbidden}" if is_mapped else "not mapped"
    reason = f"segmentation fault (SIGSEGV): {_ACCESSES[access]} {address:#x}, which is {state}"
    fault = Trapped(reason, "memory", SIGSEGV, 1 + is_mapped, address)
    fault.trap, fault.cause = _PAGE_FAULT, _CAUSES[access] | is_mapped
    return fault


def past_the_end(access: int, address: int) -> Trapped:
    reason = f"bus error (SIGBUS): {_ACCESSES[access]} {address:#x}, which is past its file's end"
    return Trapped(reason, "memory", SIGBUS, 2, address)


def protection_fault(reason: str, kind: str) -> Trapped:
    fault = Trapped(reason, kind, SIGSEGV, FROM_KERNEL, 0)
    fault.trap = _PROTECTION_FAULT
    return fault


def stack_fault(address: int) -> Trapped:
    reason = f"bus error (SIGBUS): the stack or frame pointer leads to {address:#x}"
    fault = Trapped(reason, "memory", SIGBUS, FROM_KERNEL, 0)
    fault.trap = _STACK_FAULT
    return fault


def illegal(text: str) -> Trapped:
    return Trapped(f"illegal instruction (SIGILL): {text}", "instruction", SIGILL, 2)


def privileged(text: str) -> Trapped:
    return protection_fault(f"privileged instruction: {text} is not for user code", "instruction")


def breakpoint_trap(text: str) -> Trapped:
    return Trapped(f"breakpoint trap (SIGTRAP): {text}", "signal", SIGTRAP, 1)


def unsupported(what: str, detail: str, hint: str | None = None) -> Fault:
    return Fault(f"emu does not support {what}: {detail}", kind="unsupported", hint=hint)
