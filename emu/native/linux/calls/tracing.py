"""As much of ptrace as programs use on themselves: to learn whether they are being debugged, and,
as a leak checker does, to hold their threads still and read the registers."""

import errno
import struct
from typing import NamedTuple

from emu.native.arch.isa import Isa
from emu.native.linux.calls.base import inside
from emu.native.linux.state.blocking import STEP_OUT, Waits
from emu.native.linux.state.errors import Unmodelled, failure, require
from emu.native.linux.state.table import Table
from emu.native.linux.state.tasks import Process, Thread
from emu.native.linux.state.user import UserMemory

_TRACE_ME, _GET_REGISTERS, _ATTACH, _DETACH, _GET_REGISTER_SET = 0, 12, 16, 17, 0x4204
_GENERAL_SET = 1
# The words of a user_regs_struct. Those named "-" are 0.
_WORDS = {
    "x86-64": "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi - rip - rflags rsp - "
    "fs_base gs_base - - - -",
    "aarch64": " ".join(f"x{n}" for n in range(31)) + " sp pc nzcv",
}


class TracingCalls(NamedTuple):
    user: UserMemory
    thread: Thread
    process: Process
    table: Table
    isa: Isa

    @inside()
    def ptrace(self, request: int, id: int, address: int, data: int) -> Waits[None]:
        if request == _TRACE_ME:
            require(not self.process.is_traced, errno.EPERM)
            self.process.is_traced = True
            return
        target = self.table.threads.get(id)
        is_near = (
            target and target.space is self.thread.space and target.process is not self.process
        )
        if not (
            target and is_near and request in (_ATTACH, _DETACH, _GET_REGISTERS, _GET_REGISTER_SET)
        ):
            raise Unmodelled(f"ptrace request {request}", errno.EPERM)
        if request == _ATTACH:
            require(not target.holder, errno.EPERM)
            target.holder = self.process
            self.process.newly_held.add(id)
            return
        require(target.holder is self.process, errno.ESRCH)
        if request == _DETACH:
            self.table.let_go(target)
            return
        yield STEP_OUT
        registers = self._registers(target)
        if request == _GET_REGISTERS:
            self.user.put(data, registers)
        elif address == _GENERAL_SET:
            start, room = self.user.unpack("2Q", data)
            self.user.put(start, registers[:room])
            self.user.pack(data + 8, "Q", len(registers[:room]))
        else:
            raise failure(errno.EINVAL)

    def _registers(self, target: Thread) -> bytes:
        cpu, names = self.thread.space.processor.cpu, _WORDS[self.isa.architecture.name].split()
        own = cpu.save()
        cpu.restore(target.strand.registers or own)
        cpu.set(self.isa.pc, target.strand.pc)
        words = [0 if name == "-" else cpu.get(name) for name in names]
        cpu.restore(own)
        return struct.pack(f"<{len(words)}Q", *words)
