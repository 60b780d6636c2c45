"""x86-64: the registers, the calling convention, and the processor."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NoReturn

from emu.instrument.args import WORD_MASK, Arg
from emu.instrument.image import Architecture
from emu.native.arch import faults
from emu.native.arch.cpu import Cpu, Hook, Trap
from emu.native.arch.isa import Isa, NativeOperation, load
from emu.native.arch.syscalls import describer
from emu.native.arch.x86_64 import decoder, frames
from emu.native.arch.x86_64.borrowing.cpu import BorrowingCpu
from emu.native.arch.x86_64.borrowing.layout import SIMD_FAULT, STATUS_FLAGS, X87_FAULT, YMM

_GENERAL = {
    "rax": 35,
    "rbx": 37,
    "rcx": 38,
    "rdx": 40,
    "rsi": 43,
    "rdi": 39,
    "rbp": 36,
    "rsp": 44,
    **{f"r{n}": 98 + n for n in range(8, 16)},
}
_SPECIAL = {"rip": 41, "rflags": 253, "fs_base": 250, "gs_base": 251}
_VECTOR = {f"xmm{n}": 122 + n for n in range(16)}
_REGISTERS = {**_GENERAL, **_SPECIAL, **_VECTOR}
_WIDE = {f"ymm{n}": YMM + n for n in range(16)}
_VIEWS = {
    **{r + "d" if r[1].isdigit() else "e" + r[1:]: Arg.reg(r) & 0xFFFFFFFF for r in _GENERAL},
    **decoder.FLAGS,
    "pc": Arg.reg("rip"),
    "sp": Arg.reg("rsp"),
}
_ARGUMENTS = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")
_CPUID, _RDTSC, _RDTSCP, _SYSCALL = 113, 608, 609, 699
_HASWELL = 19
_FLAGS_OPERAND, _OPEN_EXCEPTION = 192, 5536  # places in unicorn's saved registers

# eax, ebx, ecx and edx for the leaves that list features. Programs must not learn of XSAVE or
# RDRAND, which emu refuses, nor of AVX, BMI or fast `rep`, which are slower here than the old ways.
_FEATURES = {1: (0x306C1, 0x10800, 0x2D82203, 0x78BFBFF), 7: (0, 0, 0, 0), 13: (0, 0, 0, 0)}
_DIVISION = "arithmetic exception (SIGFPE): division by zero, or a quotient that is too large"
_TRAPS: dict[int, Callable[[], faults.Trapped]] = {
    0: lambda: faults.Trapped(_DIVISION, "signal", faults.SIGFPE, 1),
    1: lambda: faults.Trapped("trace trap (SIGTRAP)", "signal", faults.SIGTRAP, 2),
    13: lambda: faults.protection_fault("general protection fault (SIGSEGV)", "signal"),
}
# Each exception's bits, in the order that Linux looks at them, with its signal's code.
_EXCEPTION_CODES = {1: 7, 4: 3, 8: 4, 0x12: 5, 0x20: 6}
_CR0, _REPORTS_X87_ERRORS = 50, 0x20


class X86(Isa):
    registers, views, context_registers = _REGISTERS, _VIEWS, (*_GENERAL, *_SPECIAL)
    pc, sp, result, integer_arguments = "rip", "rsp", "rax", _ARGUMENTS
    call_push, return_address = 8, load(Arg.reg("rsp"))
    syscall_number, *syscall_arguments = decoder.SYSCALL.reads
    syscall_size, thread_pointer, address_mask = 2, "fs_base", WORD_MASK
    selectors, wide_registers = frames.SELECTORS, _WIDE
    red_zone, least_signal_stack, restorer = 128, 2048, b""
    hardware_capabilities, machine_name = _FEATURES[1][3], b"x86_64"
    architecture = Architecture(
        "x86-64",
        registers=(*_GENERAL, *_VECTOR),
        readable_registers=frozenset((*_REGISTERS, *_VIEWS)),
        argument_registers=(*_ARGUMENTS, *list(_VECTOR)[:8], "rax"),  # al counts vector arguments
        return_registers=("rax", "rdx", "xmm0", "xmm1"),
        saved_registers=("rbx", "rbp", "r12", "r13", "r14", "r15"),
        vector_registers=dict.fromkeys(_VECTOR, 16) | dict.fromkeys(_WIDE, 32),
        stack_pointer="rsp",
        counts_blocks=True,
        finds_code=True,
        function_args=16,
        has_threads=True,
        syscalls=describer("x86-64"),
    )
    hazards, outline = staticmethod(decoder.hazards), staticmethod(decoder.outline)
    push_frame, pop_frame = staticmethod(frames.push), staticmethod(frames.pop)

    def __init__(self, borrows: bool) -> None:
        """Unless it `borrows` from the host's processor, it is the first release's."""
        self._borrows, self._decoder = borrows, decoder.Decoder(borrows)

    def scan(self, code: bytes, pc: int) -> tuple[int, int, int] | None:
        return self._decoder.scan(code, pc)

    def decode(self, code: bytes, pc: int) -> Iterator[tuple[int, bytes, NativeOperation]]:
        return self._decoder.decode(code, pc)

    def repair_flags(self, cpu: Cpu) -> None:
        """The hook left them worked out in an operand, which unicorn then misreads."""
        saved = int.from_bytes(cpu.save()[_FLAGS_OPERAND : _FLAGS_OPERAND + 8], "little")
        cpu.set("rflags", cpu.get("rflags") & ~STATUS_FLAGS | saved & STATUS_FLAGS)

    def adjust_fault(self, cpu: Cpu, fault: faults.Trapped, pc: int, size: int) -> int:
        saved = bytearray(cpu.save())  # or unicorn would take the next for a double fault
        saved[_OPEN_EXCEPTION : _OPEN_EXCEPTION + 4] = b"\xff" * 4
        cpu.restore(bytes(saved))
        if fault.signal != faults.SIGTRAP or fault.code != 1:
            return pc
        fault.code, fault.address = faults.FROM_KERNEL, 0
        return pc + size

    def judge_address(self, cpu: Cpu, fault: faults.Trapped, code: bytes) -> faults.Trapped:
        if fault.address is None or not _is_wild(fault.address):
            return fault
        if any(_is_wild(cpu.get(base)) for base in decoder.stack_bases(code)):
            return faults.stack_fault(fault.address)
        return faults.protection_fault(fault.reason, fault.kind)

    def new_cpu(self) -> Cpu:
        kind = BorrowingCpu if self._borrows else Cpu
        cpu = kind(architecture=4, mode=8, model=_HASWELL, registers=_REGISTERS)
        if self._borrows:
            cpu.set_numbered(_CR0, cpu.get_numbered(_CR0) | _REPORTS_X87_ERRORS)
        cpu.set("rflags", 0x202)
        frames.reset_floating_point(cpu)
        return cpu

    def traps(
        self, cpu: Cpu, system_call: Callable[[], None], clock: Callable[[], int]
    ) -> list[Trap]:
        def syscall(_: int) -> None:
            cpu.set("rcx", cpu.get("rip") + 2)
            cpu.set("r11", cpu.get("rflags"))
            system_call()

        def cpuid(_: int) -> bool:
            features = _FEATURES.get(cpu.get("rax") & 0xFFFFFFFF, ())
            for name, value in zip(("rax", "rbx", "rcx", "rdx"), features, strict=False):
                cpu.set(name, value)
            return bool(features)

        def rdtsc(_: int) -> bool:
            high, low = divmod(clock(), 1 << 32)
            cpu.set("rdx", high)
            cpu.set("rax", low)
            return True

        def rdtscp(_: int) -> bool:
            cpu.set("rcx", 0)
            return rdtsc(_)

        answers = {_SYSCALL: syscall, _CPUID: cpuid, _RDTSC: rdtsc, _RDTSCP: rdtscp}
        traps = [Trap(Hook.INSTRUCTION, answer, number) for number, answer in answers.items()]
        if isinstance(cpu, BorrowingCpu):
            traps.append(Trap(Hook.DECODING, cpu.lend))
        return [*traps, Trap(Hook.INTERRUPT, partial(_trap, cpu))]


def _is_wild(address: int) -> bool:
    """Not canonical: its top 17 bits differ."""
    return 0 < address >> 47 < (1 << 17) - 1


def _trap(cpu: Cpu, number: int) -> NoReturn:
    if number in (X87_FAULT, SIMD_FAULT):
        raised = cpu.get_numbered(frames.X87_STATUS if number == X87_FAULT else frames.MXCSR)
        raised &= ~(cpu.get_numbered(frames.X87_CONTROL) if number == X87_FAULT else raised >> 7)
        code = next((code for bits, code in _EXCEPTION_CODES.items() if raised & bits), 7)
        raise faults.Trapped("floating-point exception (SIGFPE)", "signal", faults.SIGFPE, code)
    if number in _TRAPS:
        raise _TRAPS[number]()
    raise faults.unsupported("this exception", f"the processor raised number {number}")
