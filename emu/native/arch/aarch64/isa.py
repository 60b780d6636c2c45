"""AArch64: the registers, the calling convention, and a processor with atomics but no SVE."""

from collections.abc import Callable

from emu.instrument.args import Arg
from emu.instrument.image import Architecture
from emu.native.arch import faults
from emu.native.arch.aarch64 import decoder, frames
from emu.native.arch.cpu import Cpu, Hook, Trap
from emu.native.arch.isa import Isa
from emu.native.arch.syscalls import describer

_GENERAL = {**{f"x{n}": 199 + n for n in range(29)}, "x29": 1, "x30": 2, "sp": 4}
_SPECIAL = {"pc": 260, "nzcv": 3, "tpidr_el0": 262}
_VECTOR = {f"v{n}": 228 + n for n in range(32)}
_REGISTERS = {**_GENERAL, **_SPECIAL, **_VECTOR}
_VIEWS = {
    **{f"w{n}": Arg.reg(f"x{n}") & 0xFFFFFFFF for n in range(31)},
    "fp": Arg.reg("x29"),
    "lr": Arg.reg("x30"),
}
_X, _V = tuple(_GENERAL), tuple(_VECTOR)
_ZERO_REGISTER, _ACCESS_CONTROL, _FLOATING_POINT_ON = 7, 261, 3 << 20
_MRS, _SUPERVISOR_CALL, _MOST_FEATURES = 1, 2, 3
_NANOSECONDS_PER_TICK = 16  # unicorn's counter says that it runs at 62.5 MHz


class AArch64(Isa):
    registers, views, context_registers = _REGISTERS, _VIEWS, (*_GENERAL, *_SPECIAL)
    pc, sp, result, integer_arguments = "pc", "sp", "x0", _X[:8]
    call_push, return_address = 0, Arg.reg("x30")
    syscall_number, *syscall_arguments = decoder.SYSCALL.reads
    syscall_size, thread_pointer = 4, "tpidr_el0"
    address_mask = (1 << 56) - 1  # Linux lets the top byte be a tag
    red_zone, least_signal_stack = 0, 5120
    restorer = bytes.fromhex("681180d2 010000d4")  # mov x8, #139; svc #0
    hardware_capabilities = 0x1FB  # fp, asimd, aes, pmull, sha1, sha2, crc32 and atomics
    machine_name = b"aarch64"
    architecture = Architecture(
        "aarch64",
        registers=(*_X, *_V),
        readable_registers=frozenset((*_REGISTERS, *_VIEWS)),
        argument_registers=(*_X[:9], *_V[:8]),  # x8 points to a large result
        return_registers=(*_X[:2], *_V[:4]),
        saved_registers=(*_X[19:30], *_V[8:16]),
        vector_registers=dict.fromkeys(_V, 16),
        stack_pointer="sp",
        counts_blocks=True,
        finds_code=True,
        function_args=16,
        has_threads=True,
        syscalls=describer("aarch64"),
    )
    scan, decode = staticmethod(decoder.scan), staticmethod(decoder.decode)
    hazards = staticmethod(decoder.hazards)
    push_frame, pop_frame = staticmethod(frames.push), staticmethod(frames.pop)

    def adjust_fault(self, cpu: Cpu, fault: faults.Trapped, pc: int, size: int) -> int:
        if fault.kind == "instruction":
            fault.signal, fault.code, fault.address = faults.SIGILL, 1, None
        return pc

    def new_cpu(self) -> Cpu:
        cpu = Cpu(architecture=2, mode=0, model=_MOST_FEATURES, registers=_REGISTERS)
        cpu.set_numbered(_ACCESS_CONTROL, _FLOATING_POINT_ON)
        cpu.set("nzcv", 0)
        return cpu

    def traps(
        self, cpu: Cpu, system_call: Callable[[], None], clock: Callable[[], int]
    ) -> list[Trap]:
        def exception(number: int) -> None:
            if number != _SUPERVISOR_CALL:
                raise faults.illegal("the processor refused it")
            system_call()

        def read_timer(destination: int) -> bool:
            if destination != _ZERO_REGISTER:
                cpu.set_numbered(destination, clock() // _NANOSECONDS_PER_TICK)
            return True

        return [
            Trap(Hook.INTERRUPT, exception),
            Trap(Hook.INSTRUCTION, read_timer, _MRS, reads_timer=True),
        ]
