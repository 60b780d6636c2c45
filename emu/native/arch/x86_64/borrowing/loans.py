"""The function that stands in for each borrowed instruction. It is the same at any address."""

from typing import Any, NamedTuple

import iced_x86 as iced
from iced_x86 import MemorySizeExt, Register, RegisterExt

from emu.instrument.args import WORD_MASK
from emu.jit.language.raw import address_of
from emu.jit.machine.code import Code, c_function
from emu.jit.units import entry
from emu.native.arch.x86_64.borrowing import choice, layout, operands, stubs
from emu.native.arch.x86_64.borrowing.operands import Plan

_SEGMENTS = {Register.FS: layout.FS_BASE, Register.GS: layout.GS_BASE}


class Loan(NamedTuple):
    function: int  # of `env`, or 0 if unicorn runs the instruction itself
    touches_flags: bool = False
    is_aligned: bool = False  # for unicorn to check


_loans: dict[bytes, Loan] = {}
_stubs: dict[bytes, int] = {}  # instructions that differ only in their address share one
_kept: list[object] = []


def loan_for(ins: iced.Instruction, raw: bytes) -> Loan:
    if raw not in _loans:
        if choice.is_borrowed(ins):
            _loans[raw] = Loan(_function(ins), stubs.sets_flags(ins) or stubs.needs_flags(ins))
        else:
            _loans[raw] = Loan(0, is_aligned=stubs.has_memory(ins) and choice.alignment(ins) > 1)
    return _loans[raw]


def _function(ins: iced.Instruction) -> int:
    nothing, name = layout.ZERO, choice.name_of(ins)
    plan = Plan(segment=nothing, base=nothing, indexer=nothing)
    if stubs.has_memory(ins):
        _plan_memory(plan, ins)
    if stubs.needs_flags(ins):
        plan.kind |= operands.NEEDS_FLAGS
    if stubs.uses_x87(ins):
        waits = name == "FNOP" or not name.startswith("FN")
        plan.kind |= operands.USES_X87 | operands.WAITS * waits
    if not plan.kind & operands.GATHERS:
        plan.stub = _stub(ins)
    if reach := choice.x87_reach(ins):
        plan.depth, plan.other = reach
        plan.short_stub = _stub(ins, plan.depth)
        plan.popped = ins.fpu_stack_increment_info().increment
    if not (plan.kind or plan.size):
        return plan.stub
    _kept.append(plan)
    return _loaded(stubs.forward(entry(operands.perform), address_of(plan)))


def _stub(ins: iced.Instruction, depth: int | None = None) -> int:
    if (code := stubs.Stub(ins, depth).code()) not in _stubs:
        _stubs[code] = _loaded(code)
    return _stubs[code]


def _plan_memory(plan: Plan, ins: iced.Instruction) -> None:
    used, name = stubs.info_of(ins).used_memory()[0], choice.name_of(ins)
    plan.size, plan.misalignment = MemorySizeExt.size(ins.memory_size), choice.alignment(ins) - 1
    plan.kind = operands.WRITES * (used.access in stubs.WRITING)
    plan.segment = _SEGMENTS.get(ins.memory_segment, layout.ZERO)
    plan.base = layout.RIP if ins.is_ip_rel_memory_operand else _place(ins.memory_base)
    plan.displacement, plan.scale = ins.memory_displacement, ins.memory_index_scale.bit_length() - 1
    plan.address_mask = WORD_MASK >> 32 * _has_narrow_address(ins, used)
    if ins.is_vsib:
        plan.kind, plan.element, plan.index_size = operands.GATHERS, plan.size, used.vsib_size
        vectors = ins.memory_index, ins.op0_register, ins.op2_register
        plan.indexer, plan.destination, plan.mask = map(RegisterExt.number, vectors)
        indexes = RegisterExt.size(ins.memory_index) // plan.index_size
        plan.size = min(indexes * plan.element, RegisterExt.size(ins.op0_register))
        return
    plan.indexer = _place(ins.memory_index)
    if "MASKMOV" in name:
        plan.kind |= operands.MASKED
        plan.element = MemorySizeExt.element_size(ins.memory_size)
        plan.mask = RegisterExt.number(ins.op1_register)


def _has_narrow_address(ins: iced.Instruction, used: iced.UsedMemory) -> bool:
    return used.address_size == iced.CodeSize.CODE32 or ins.memory_base == Register.EIP


def _place(register: Any) -> int:
    return 8 * RegisterExt.number(register) if register else layout.ZERO


def _loaded(code: bytes) -> int:
    """Each has a page, and starts elsewhere in it so that they do not crowd one line of cache."""
    start = len(_kept) * 320 % 3072 & -64
    _kept.append(loaded := Code((bytes(start) + code, {"entry": start}, {}), c_function))
    return loaded.address("entry")
