"""Setting up signals, sending them, and waiting for them."""

import errno
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from emu.native.arch.isa import Isa
from emu.native.engine.memory import BadAddress
from emu.native.linux.calls.base import inside, read_time
from emu.native.linux.state import signals
from emu.native.linux.state.blocking import STEP_OUT, Block, Sleep, Waits, after
from emu.native.linux.state.errors import RESTART_UNLESS_HANDLED, failure, require
from emu.native.linux.state.outside import Outside
from emu.native.linux.state.signals import (
    INFO_BYTES,
    LAST,
    UNCATCHABLE,
    Action,
    AlternateStack,
    signal_bit,
    signal_info,
)
from emu.native.linux.state.table import FIRST_OWN_ID, Table
from emu.native.linux.state.tasks import Ending, Process, Thread
from emu.native.linux.state.user import UserMemory

_KNOWN_FLAGS = 0xDC000807


class SignalCalls(NamedTuple):
    user: UserMemory
    thread: Thread
    process: Process
    table: Table
    world: Outside
    isa: Isa

    @inside()
    def rt_sigaction(self, number: int, new: int, old: int, size: int) -> None:
        require(size == 8 and 0 < number <= LAST)
        actions, bit = self.process.actions, signal_bit(number)
        previous = actions[number]
        if new:
            handler, flags, restorer, mask = self.user.unpack("4Q", new)
            require(not bit & UNCATCHABLE)
            actions[number] = Action(handler, flags & _KNOWN_FLAGS, restorer, mask & ~UNCATCHABLE)
            if actions.ignores(number):
                self.table.discard(self.process, bit)
        if old:
            self.user.pack(old, "4Q", *previous)

    def _mask(self, address: int, size: int) -> int:
        require(size == 8)
        return self.user.word(address) & ~UNCATCHABLE

    @inside()
    def rt_sigprocmask(self, how: int, new: int, old: int, size: int) -> None:
        require(size == 8 and (not new or how in range(3)))
        previous = self.thread.blocked
        if new:
            mask = self._mask(new, size)
            self.thread.blocked = (previous | mask, previous & ~mask, mask)[how]
        if old:
            self.user.pack(old, "Q", previous)

    @inside()
    def rt_sigpending(self, address: int, size: int) -> None:
        require(size <= 8)
        self.user.put(address, self.thread.all_pending.to_bytes(8, "little")[:size])

    @inside()
    def sigaltstack(self, new: int, old: int) -> None:
        sp = self.thread.space.processor.cpu.get(self.isa.sp)
        previous = self.thread.alternate_stack.packed(sp)
        if new:
            self._set_stack(self.user.memory.read(new, len(previous)), sp)
        if old:
            self.user.put(old, previous)

    def _set_stack(self, packed: bytes, sp: int) -> None:
        stack = AlternateStack.unpacked(packed)
        require(not self.thread.alternate_stack.holds(sp), errno.EPERM)
        mode = stack.flags & ~signals.DISARMS
        require(mode <= signals.DISABLED)
        require(mode == signals.DISABLED or stack.size >= self.isa.least_signal_stack, errno.ENOMEM)
        self.thread.alternate_stack = AlternateStack() if mode == signals.DISABLED else stack

    @inside()
    def rt_sigreturn(self) -> Waits[int]:
        yield STEP_OUT
        thread = self.thread
        processor, engine = thread.space.processor, thread.space.engine
        try:
            saved = self.isa.pop_frame(processor.cpu, self.user.memory.read)
        except BadAddress:
            self.table.end(self.process, Ending(signal=signals.SEGV))
            return 0
        thread.blocked = saved.mask & ~UNCATCHABLE
        with suppress(OSError):
            self._set_stack(saved.stack, processor.cpu.get(self.isa.sp))
        engine.finish_block(thread.strand.pc)
        thread.strand.pc = engine.leave_handler(saved.pc)
        return processor.cpu.get(self.isa.result)

    def _info(self, number: int, code: int, address: int = 0) -> bytes:
        """The one at `address`, or else one from this process."""
        require(0 <= number <= LAST)
        if address:
            return bytes([number, 0, 0, 0]) + self.user.memory.read(address, INFO_BYTES)[4:]
        return signal_info(number, code, "iI", self.process.id, self.table.identity.user)

    def _send(self, targets: Sequence[Process], info: bytes, thread: Thread | None = None) -> None:
        for process in targets if info[0] else ():
            self.table.send(process, info, thread)

    def _stranger(self, id: int) -> OSError:
        """The guest can signal only what it has started."""
        exists = 0 < id < FIRST_OWN_ID and self.world.ask(
            "process", lambda: os.path.exists(f"/proc/{id}"), bool
        )
        return failure(errno.EPERM if exists else errno.ESRCH)

    @inside("rt_sigqueueinfo")
    def kill(self, id: int, number: int, address: int = 0) -> None:
        processes = self.table.processes
        if id > 0:
            thread = self.table.threads.get(id)
            targets = [thread.process] if thread else [processes[id]] if id in processes else []
        elif id == -1:
            targets = [process for process in processes.values() if process is not self.process]
        else:
            targets = self.table.group(-id or self.process.group)
        if not targets:
            raise self._stranger(abs(id) if id != -1 else 0)
        self._send(targets, self._info(number, signals.FROM_USER, address))

    @inside("rt_tgsigqueueinfo")
    def tgkill(self, process: int | None, id: int, number: int, address: int = 0) -> None:
        require(id > 0 and (process is None or process > 0))
        if (thread := self.table.threads.get(id)) is None:
            raise self._stranger(0 if id in self.table.processes else id)
        require(process in (None, thread.process.id), errno.ESRCH)
        self._send([thread.process], self._info(number, signals.FROM_THREAD, address), thread)

    @inside()
    def tkill(self, id: int, number: int) -> None:
        self.tgkill(None, id, number)

    @inside()
    def pidfd_send_signal(self, descriptor: int, number: int, address: int, flags: int) -> None:
        self.kill(process_behind(self.process, descriptor, self.world), number, address)

    @inside()
    def pause(self) -> Sleep:
        return Sleep(lambda _: Block(interruption=RESTART_UNLESS_HANDLED))

    @inside()
    def rt_sigsuspend(self, address: int, size: int) -> Sleep:
        self.thread.borrow_mask(self._mask(address, size))
        return self.pause()

    @inside()
    def rt_sigtimedwait(self, wanted: int, address: int, timeout: int, size: int) -> Sleep:
        thread, mask = self.thread, self._mask(wanted, size)
        nanoseconds = read_time(self.user, timeout) if timeout else None
        block, thread.awaited = Block((), after(nanoseconds), errno.EINTR), mask

        def look(has_expired: bool) -> Block | None:
            if thread.all_pending & mask:
                return None
            require(not has_expired and nanoseconds != 0, errno.EAGAIN)
            return block

        def take() -> int:
            info = thread.take_signal(mask)
            assert info
            self.user.put(address, info if address else b"")
            return info[0]

        return Sleep(look, take, lambda: setattr(thread, "awaited", 0))


def process_behind(process: Process, number: int, outside: Outside) -> int:
    """The id that a pidfd stands for."""

    def look() -> int:
        descriptor = process.descriptors.get(number)
        return (descriptor and descriptor.description.process) or 0

    require(id := outside.ask("pidfd", look, int), errno.EBADF)
    return int(id)
