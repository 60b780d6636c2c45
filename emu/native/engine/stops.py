"""Where unicorn stops by itself, and what that means for the guest."""

from emu.errors import Fault
from emu.native.arch import faults
from emu.native.arch.cpu import FETCHING, INVALID_INSTRUCTION, READING, WRITING
from emu.native.arch.isa import LONGEST_INSTRUCTION
from emu.native.engine.hooks.blocks import leave, on_block
from emu.native.engine.hooks.layout import (
    EXECUTE,
    PAGE,
    READ,
    WRITE,
)
from emu.native.engine.processor import Processor
from emu.native.engine.regions import page_down

MAX_HAZARDS = 1 << 14  # places in the code that has run; real programs have next to none

_NEEDS = {READING: READ, WRITING: WRITE, FETCHING: EXECUTE}


class Stops:
    def __init__(self, processor: Processor) -> None:
        self._processor, self._memory = processor, processor.memory
        self._stops: set[int] = set()
        self._wanted: set[int] = set()

    def vet_page(self, page: int, _: int) -> int:
        """Keep unicorn from translating the few invalid encodings that would abort emu.

        Its list of stops must not change under it, so a page that needs more is refused once.
        """
        code = self._memory.peek(page, PAGE + LONGEST_INSTRUCTION)
        if hazards := {page + at for at in self._processor.isa.hazards(code)} - self._stops:
            self._wanted |= hazards
        else:
            self._memory.mark_vetted(page)
        return 0

    def start_until(self, pc: int, last: int) -> int:
        """`Cpu.start`, in a block that ends early: at `last`, which does not run."""
        cpu = self._processor.cpu
        cpu.stop_at({*self._stops, last})
        cpu.forget_code(last, last + 1)
        try:
            return cpu.start(pc)
        finally:
            cpu.stop_at(self._stops)
            if self._memory.permissions(pc) & EXECUTE:
                cpu.forget_code(pc, last + 1)

    def explain(self, status: int) -> int:
        """Raise the fault that `Cpu.start` ended with, or say where to go on."""
        processor, memory = self._processor, self._memory
        pc, access = processor.pc, processor.state.refused_access
        if status == INVALID_INSTRUCTION:
            raise faults.illegal(processor.operation_at(pc).text)
        if access in (READING, WRITING):
            raise self._memory_fault(pc, processor.state.refused_page, access)
        if self._wanted:
            self._set(self._stops | self._wanted)
            self._wanted.clear()
            return pc
        address = pc
        if memory.permissions(pc) & EXECUTE:
            if pc in self._stops:
                return self._pass_stop(pc)
            address = page_down(pc) + PAGE
            decoded = processor.decode(pc, address)
            straddler = next(at for at, raw, _ in decoded if at + len(raw) > address)
            if straddler in self._stops or memory.permissions(address) & EXECUTE:
                raise faults.unsupported("this instruction", "unicorn stopped at it")
            if straddler != pc:  # the block runs on into a page that is not executable
                self._set(self._stops | {straddler})
                return pc
        processor.call_hook(leave, processor.state, pc)
        raise self._bad_access(FETCHING, address)

    def _pass_stop(self, pc: int) -> int:
        if self._processor.operation_at(pc).refusal:
            # Unicorn must not even translate it. The hook fires BEFORE, and raises.
            self._processor.call_hook(on_block, 0, pc, 4, self._processor.state)
        self._set(self._stops - {pc})
        self._memory.forget_code(pc, 1)
        return pc

    def _set(self, stops: set[int]) -> None:
        if len(stops) > MAX_HAZARDS:
            raise faults.unsupported("this code", f"it has over {MAX_HAZARDS:,} invalid encodings")
        self._stops = stops
        self._processor.cpu.stop_at(stops)

    def _memory_fault(self, pc: int, page: int, access: int) -> Fault:
        """Unicorn names the page alone, so the instruction tells the address."""
        mask = self._processor.state.address_mask
        writes, address = access == WRITING, (page := page & mask)
        for candidate in self._processor.operation_at(pc).accesses:
            start = self._processor.evaluate(candidate.address) & mask
            allowed = self._memory.allows(start, candidate.size, WRITE if writes else READ)
            if candidate.is_write == writes and not allowed:
                address = max(start, page) if start + candidate.size > page else start
        return self._bad_access(access, address)

    def _bad_access(self, access: int, address: int) -> Fault:
        region = self._memory.regions.at(address)
        if region and address >= region.usable_end and region.access & _NEEDS[access]:
            return faults.past_the_end(access, address)
        return faults.bad_access(access, address, region is not None)
