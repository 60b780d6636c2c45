"""Editing unicorn's translations before they become machine code, to make them quicker.

Unicorn lets any hook stop it, so it calls a check after each access to memory and after a block's
hook. Here a hook on memory never stops it, and a block's hook makes the check itself. It also
looks up the goal of each jump to another page, in case that has changed, where emu drops the code
of any page that changes. A CPU that has no Trimmer, such as one of the user's own, is left alone.
"""

from collections.abc import Sequence
from functools import cache

from emu.instrument.args import WORD_MASK
from emu.jit import array, compiled, u32, u64
from emu.jit.language.raw import Struct, address_of, call_c, peek, poke
from emu.jit.units import entry
from emu.native.arch import snippets
from emu.native.arch.cpu import Cpu
from emu.native.arch.snippets import Row, Snippet
from emu.native.arch.translator import (
    CALL,
    CHAIN,
    CPU,
    ENV,
    EXIT,
    FIRST_ACCESS,
    INSTRUCTION,
    JUMP,
    LABEL,
    SET,
    STORE,
    TARGETS,
    TCG,
    WRITE,
    Op,
    Translation,
    before,
    callee_place,
    first_op,
    redirect,
)

_SCRATCH, _RECENT, _UC = 0x40, 0x138, 0x81A8  # places in a CPU; unicorn has no use for the first
_USED_TLBS, _TLBS, _TLB_SIZE, _MOST_USED = 0x81C0, 0x81E0, 696, 24
_TRIMMER = 0x7E8  # a word of a `uc` that is used for MIPS alone
_WIDE = 1  # the type of a temporary
_BOTH_CHAINS = 3
_LEAST_TLB = 4096  # entries
# Unicorn's own functions, by its number for an instruction set, with which a `uc` starts.
_TRANSLATORS, _SCRUBBERS = array(u64, 8), array(u64, 8)


class Trimmer(Struct):
    tcg: u64
    env: u64  # as a temporary
    remove: u64  # this and the next four are unicorn's functions
    insert: u64
    new_temporary: u64
    new_label: u64
    check_exit: u64
    mark: u64  # for the next translation, if it has this pc and size, as are the three snippets
    pc: u64
    size: u64
    on_entry: Row
    on_direct_exit: Row
    on_indirect_exit: Row


class Trimming:
    """The block hook of its CPU is given the Translation, in place of the `uc`."""

    def __init__(self, cpu: Cpu) -> None:
        uc, find = cpu.handle.value or 0, cpu.function
        _redirect(peek(uc, 4), find("gen_intermediate_code"), find("tlb_reset_dirty_by_vaddr"))
        self.target, self._cpu, tcg = TARGETS[cpu.target], peek(uc + CPU), peek(uc + TCG)
        self._env, self._drop = peek(self._cpu + ENV), find("tb_phys_invalidate")
        self.trimmer = Trimmer(
            tcg=tcg,
            env=tcg + peek(tcg + self.target.env_temporary),
            remove=find("tcg_op_remove"),
            insert=find("tcg_op_insert_before"),
            new_temporary=find("tcg_temp_new_internal"),
            new_label=find("gen_new_label"),
            check_exit=find("helper_check_exit_request"),
        )
        poke(uc + _TRIMMER, address_of(self.trimmer))
        cpu.before_flush = self._keep_tlb_large

    def is_near(self, address: int) -> bool:
        return abs(address - self._env) < 1 << 30

    def rework(
        self, old: Translation, mark: int, additions: Sequence[Snippet], holes: dict[str, int]
    ) -> None:
        """Drop a translation. The next must be of the same code, and gets these three snippets."""
        trimmer, cpu = self.trimmer, self._cpu
        holes |= {"recent": cpu + _RECENT, "scratch": cpu + _SCRATCH}
        holes |= {"modes": old.modes, "env": self._env}
        trimmer.mark, trimmer.pc, trimmer.size = mark, old.pc, old.size
        self._rows = [each.filled(holes, self._env) for each in additions]
        places = (Row.at(words.buffer_info()[0]) for words in self._rows)
        trimmer.on_entry, trimmer.on_direct_exit, trimmer.on_indirect_exit = places
        call_c(self._drop, trimmer.tcg, address_of(old), WORD_MASK)

    def _keep_tlb_large(self) -> None:
        """Unicorn sizes it by how full it was, though two busy pages may share one entry."""
        if used := peek(self._cpu + _USED_TLBS, 2):
            most = self._cpu + _TLBS + _TLB_SIZE * (used.bit_length() - 1) + _MOST_USED
            poke(most, max(peek(most), _LEAST_TLB // 2))


@cache
def _redirect(architecture: int, translator: int, scrubber: int) -> None:
    _TRANSLATORS[architecture], _SCRUBBERS[architecture] = translator, scrubber
    redirect(translator, entry(_translate))
    redirect(scrubber, entry(_scrub))


@compiled
def _scrub(cpu: u64, start: u64, size: u64) -> None:
    """After each translation, unicorn searches its TLBs for a way to write to that page unnoticed.
    While only one is used there is none, since the fetch has replaced the page's entry."""
    uc = peek(cpu + _UC)
    if not peek(uc + _TRIMMER) or peek(cpu + _USED_TLBS, 2).bit_count() > 1:
        call_c(_SCRUBBERS[peek(uc, 4)], cpu, start, size)


@compiled
def _translate(cpu: u64, block: Translation, most: u32) -> None:
    uc = peek(cpu + _UC)
    call_c(_TRANSLATORS[peek(uc, 4)], cpu, address_of(block), most)
    trimmer = Trimmer.at(peek(uc + _TRIMMER))
    if trimmer is None:
        return
    block.mark = trimmer.mark if trimmer.pc == block.pc and trimmer.size == block.size else 0
    trimmer.mark = 0
    _chain_across_pages(trimmer, block, _remove_checks(trimmer))
    op = start = first_op(trimmer.tcg)
    while op.code != INSTRUCTION:
        if op.code == CALL:
            _setter_of(op, op.first).second = address_of(block)
        op = Op.at(op.following)
    if block.mark:
        _add_snippets(trimmer, start, op)


@compiled
def _remove_checks(trimmer: Trimmer) -> int:
    """All but those after a hook on an instruction. It gives a bit for each chain that is used."""
    op, is_needless, chains = first_op(trimmer.tcg), True, 0
    while op is not None:
        following = Op.at(op.following)
        if op.code == CALL and is_needless and peek(callee_place(op)) == trimmer.check_exit:
            call_c(trimmer.remove, trimmer.tcg, address_of(op))
        elif op.code == INSTRUCTION or FIRST_ACCESS <= op.code <= STORE:
            is_needless = op.code != INSTRUCTION
        elif op.code == CHAIN:
            chains |= 1 << (op.first & 1)
        op = following
    return chains


@compiled
def _chain_across_pages(trimmer: Trimmer, block: Translation, chains: int) -> None:
    """Such a jump sets the pc, or a temporary that it then stores there, and calls the look-up."""
    op = first_op(trimmer.tcg)
    while op is not None and chains != _BOTH_CHAINS:
        if op.code == JUMP:
            look_up = before(op)
            setter = before(look_up)
            if setter.code == WRITE and before(setter).first == setter.first:
                setter = before(setter)
            if setter.code == SET:
                free = chains & 1
                _insert(trimmer, setter, CHAIN).first = free
                call_c(trimmer.remove, trimmer.tcg, address_of(look_up))
                op.code, op.first = EXIT, address_of(block) + free
                chains |= 1 << free
        op = Op.at(op.following)


@compiled
def _add_snippets(trimmer: Trimmer, start: Op, body: Op) -> None:
    temporaries = address_of(bytearray(8 * snippets.MOST_NAMES))
    poke(temporaries, trimmer.env)
    _stamp(trimmer, trimmer.on_entry, start, body, temporaries, 0)
    op = body
    while op is not None:
        if op.code == CHAIN:  # the pc is set next
            _stamp(trimmer, trimmer.on_direct_exit, op, op, temporaries, Op.at(op.following).second)
        elif op.code == JUMP:
            _stamp(trimmer, trimmer.on_indirect_exit, before(op), op, temporaries, 0)
        op = Op.at(op.following)


@compiled(inline=False)
def _stamp(
    trimmer: Trimmer, row: Row, place: Op, kept_until: Op, temporaries: u64, goal: u64
) -> None:
    labels = address_of(bytearray(8 * snippets.MOST_NAMES))
    while row.code != snippets.END:
        if row.code == snippets.KEEP:
            place = kept_until
        else:
            operands = address_of(_insert(trimmer, place, row.code)) + 24
            for n in range(4):
                kind, value = row.kinds >> 2 * n & 3, peek(address_of(row) + 8 + 8 * n)
                if kind == snippets.TEMPORARY:
                    value = _temporary(trimmer, temporaries + 8 * value)
                elif kind == snippets.LABEL:
                    value = _label(trimmer, labels + 8 * value, row.code != LABEL)
                poke(operands + 8 * n, goal if kind == snippets.DESTINATION else value)
        row = Row.at(address_of(row) + Row.SIZE)


@compiled
def _temporary(trimmer: Trimmer, place: u64) -> u64:
    if not peek(place):
        poke(place, call_c(trimmer.new_temporary, trimmer.tcg, _WIDE, 0))
    return peek(place)


@compiled
def _label(trimmer: Trimmer, place: u64, is_use: bool) -> u64:
    """Unicorn drops one whose count of uses is 0."""
    if not peek(place):
        poke(place, call_c(trimmer.new_label, trimmer.tcg))
    label = peek(place)
    poke(label + 2, peek(label + 2, 2) + int(is_use), 2)
    return label


@compiled
def _insert(trimmer: Trimmer, place: Op, code: u32) -> Op:
    return Op.at(call_c(trimmer.insert, trimmer.tcg, address_of(place), code))


@compiled
def _setter_of(user: Op, temporary: u64) -> Op:
    op = before(user)
    while op.first != temporary:
        op = before(op)
    return op
