"""What a signal does to the running thread: run a handler, or end or stop its process."""

from emu.errors import Fault
from emu.instrument.instrumentation import Instrumentation
from emu.instrument.threads import Signal
from emu.native.arch.faults import SIGBUS, Trapped
from emu.native.arch.isa import Interruption
from emu.native.engine.hooks.layout import EXECUTE, PAGE, READ
from emu.native.engine.memory import BadAddress
from emu.native.linux.state import signals
from emu.native.linux.state.errors import RESTART, RESTART_ALWAYS
from emu.native.linux.state.signals import AlternateStack, signal_bit, signal_info, signal_name
from emu.native.linux.state.table import Table
from emu.native.linux.state.tasks import Ending, Thread


class Delivery:
    def __init__(self, table: Table, tools: Instrumentation, judges_addresses: bool) -> None:
        self._table, self._tools, self._judges_addresses = table, tools, judges_addresses

    def note_result(self, thread: Thread, result: int) -> None:
        """Of each call that ends at once."""

    def restarts(self, thread: Thread, error: int) -> bool:
        """Whether a call that was interrupted with that error starts again."""
        info = thread.next_signal()
        action = thread.process.actions[info[0] if info else 0]
        if error == RESTART_ALWAYS or action.handler == signals.DEFAULT:
            return True
        return error == RESTART and bool(action.flags & signals.RESTARTS)

    def deliver(self, thread: Thread) -> None:
        """All that are pending and not blocked. The last one's handler runs first."""
        while not (thread.must_end or thread.process.is_stopped) and (info := thread.next_signal()):
            number, pc = info[0], thread.strand.pc
            thread.take_signal(signal_bit(number))
            if thread.process.actions[number].handler:
                self.run_handler(thread, info)
            elif signal_bit(number) & signals.STOPPING:
                self._tell(thread, number, None)
                self._table.stop(thread.process, number)
            else:
                self._kill(thread, number, killed_by(number), pc)
        thread.restore_mask()

    def trap(self, thread: Thread, fault: Trapped) -> None:
        """An instruction's own signal cannot be blocked or ignored."""
        processor = thread.space.processor
        pc = thread.strand.pc = processor.state.left_pc
        if fault.signal == SIGBUS and fault.address is not None:
            thread.space.mappings.look_past_end(fault.address)
            if processor.memory.allows(fault.address, 1, READ):
                return
        code = next(processor.decode(pc, pc))[1]
        if self._judges_addresses:
            fault = processor.isa.judge_address(processor.cpu, fault, code)
        thread.strand.pc = processor.isa.adjust_fault(processor.cpu, fault, pc, len(code))
        if not self.handles(thread, fault.signal):
            self._kill(thread, fault.signal, fault, pc)
            return
        address = thread.strand.pc if fault.address is None else fault.address
        self.run_handler(thread, signal_info(fault.signal, fault.code, "Q", address), fault)

    def handles(self, thread: Thread, number: int) -> bool:
        has_handler = thread.process.actions[number].handler > signals.IGNORE
        return has_handler and not thread.blocked & signal_bit(number)

    def run_handler(self, thread: Thread, info: bytes, fault: Trapped | None = None) -> None:
        processor, number, pc = thread.space.processor, info[0], thread.strand.pc
        action, isa, stack = thread.process.actions[number], processor.isa, thread.alternate_stack
        sp = processor.cpu.get(isa.sp)
        top = sp - isa.red_zone
        if action.flags & signals.ON_STACK and stack.size and not stack.holds(sp):
            top = stack.base + stack.size
        mask = thread.blocked if thread.saved_mask is None else thread.saved_mask
        details = (fault.address or 0, fault.trap, fault.cause) if fault else ()
        saved = Interruption(pc, mask, stack.packed(sp), info, *details)
        restorer = self._restorer(thread, action)
        self._tell(thread, number, action.handler)
        try:
            isa.push_frame(processor.cpu, processor.memory.write, top, saved, restorer)
        except BadAddress:
            reason = f"the stack has no room for the handler of {signal_name(number)}"
            no_room = Fault(f"segmentation fault (SIGSEGV): {reason}", kind="memory")
            self._kill(
                thread, signals.SEGV, fault if fault and number == signals.SEGV else no_room, pc
            )
            return
        thread.space.engine.enter_handler(pc, restorer)
        thread.strand.pc, thread.saved_mask = action.handler, None
        thread.blocked |= action.mask | signal_bit(number) * (not action.flags & signals.NO_DEFER)
        if action.flags & signals.ONE_SHOT:
            thread.process.actions[number] = action._replace(handler=signals.DEFAULT)
        if stack.flags & signals.DISARMS:
            thread.alternate_stack = AlternateStack()

    def _restorer(self, thread: Thread, action: signals.Action) -> int:
        processor, address = thread.space.processor, thread.space.mappings.layout.restorer
        if action.flags & signals.HAS_RESTORER or not processor.isa.restorer:
            return action.restorer
        if processor.memory.is_free(address, PAGE):
            processor.memory.map(address, PAGE, READ | EXECUTE)
            processor.memory.fill(address, processor.isa.restorer)
        return address

    def _kill(self, thread: Thread, number: int, fault: Fault, pc: int) -> None:
        self._tell(thread, number, None)
        if thread.process.id == self._table.identity.id or signal_bit(number) & signals.DUMPS_CORE:
            thread.space.engine.locate(fault, pc)
        self._table.end(thread.process, Ending(signal=number, fault=fault))

    def _tell(self, thread: Thread, number: int, handler: int | None) -> None:
        signal = Signal(number, signal_name(number), thread.shown, thread.strand.pc, handler)
        self._tools.tell("on_signal", signal)


def killed_by(number: int) -> Fault:
    return Fault(f"the program was ended by the signal {signal_name(number)}", kind="signal")
