"""Unicorn's translator, as it lies in the memory of the x86-64 wheel of version 2.1.4."""

import ctypes
import mmap
import struct
from functools import cache
from itertools import count, takewhile
from typing import NamedTuple

from emu.errors import Error
from emu.jit import compiled, u8, u16, u32, u64
from emu.jit.language.raw import Struct, address_of, peek, view_at
from emu.native.arch.cpu import library

CPU, TCG = 0x1B8, 0x300  # places in a `uc`
ENV = 0x128  # in its CPU
_FIRST_OP, _LAST_OP = 0x7388, 0x7390  # in its TCG
# The codes of operations. LOAD and STORE reach guest memory, as do the two before them.
LABEL, CALL, SKIP, SET, COMPARE, READ_HALF, READ, WRITE, BRANCH = 1, 2, 3, 64, 65, 71, 73, 77, 103
INSTRUCTION, EXIT, CHAIN, JUMP, FIRST_ACCESS, LOAD, STORE = 129, 130, 131, 132, 133, 135, 136
ARITHMETIC = {"+": 78, "-": 79, "&": 87, "|": 88, "^": 89, "<<": 90, ">>": 91}
CONDITIONS = {"<": 4, ">=": 5, "==": 8, "!=": 9, "<=": 12, ">": 13}
_LINK_MAP, _SLOTS, _SLOT_RELOCATIONS = 2, 3, 2


class Target(NamedTuple):
    """What differs between instruction sets."""

    env_temporary: int  # its place in a TCG
    page_bits: int
    jump_kind: int = 0  # its place in `env`, if that is one of the processor's modes


TARGETS = {"x86_64": Target(0x98F0, 12), "aarch64": Target(0xA8F0, 10, 0x228)}


class Op(Struct):
    """One operation of the block that is being translated. Its results come before its inputs."""

    code: u8
    counts: u8  # of a call: its inputs, and 16 for each result
    following: u64
    earlier: u64  # the link of the one before
    first: u64
    second: u64
    third: u64


class Translation(Struct):
    pc: u64
    segment: u64
    modes: u32  # of the processor, for which it was made
    size: u16
    count: u16
    limit: u8  # on its instructions, or 0
    code: u64
    code_size: u64
    mark: u64  # unicorn has no use for it


@compiled(inline=True)
def first_op(tcg: u64) -> Op:
    return Op.at(peek(tcg + _FIRST_OP))


@compiled(inline=True)
def last_op(tcg: u64) -> Op:
    return Op.at(peek(tcg + _LAST_OP) - 8)


@compiled(inline=True)
def before(op: Op) -> Op:
    return Op.at(op.earlier - 8)


@compiled(inline=True)
def callee_place(call: Op) -> u64:
    return address_of(call) + 24 + 8 * ((call.counts & 15) + (call.counts >> 4))


def redirect(original: int, replacement: int) -> None:
    """Lead unicorn's calls of one of its own functions elsewhere."""
    slots = _linkage_slots()
    at = bytes(slots).find(original.to_bytes(8, "little"))
    if at % 8:  # as is -1
        raise Error("emu cannot use this build of unicorn; install its wheel from PyPI")
    slots[at // 8] = replacement


@cache
def _linkage_slots() -> memoryview:
    link_map = ctypes.c_void_p()
    ctypes.pythonapi.dlinfo(ctypes.c_void_p(library()._handle), _LINK_MAP, ctypes.byref(link_map))
    rows = (
        struct.unpack("<2Q", view_at(at, 16))
        for at in count(peek(peek(address_of(link_map)) + 16), 16)
    )
    dynamic = dict(takewhile(lambda row: row[0], rows))
    start = dynamic[_SLOTS]
    slots = view_at(start, 8 * (3 + dynamic[_SLOT_RELOCATIONS] // 24)).cast("Q")
    span = ctypes.c_void_p(start & -mmap.PAGESIZE), start % mmap.PAGESIZE + slots.nbytes
    ctypes.pythonapi.mprotect(*span, mmap.PROT_READ | mmap.PROT_WRITE)
    return slots
