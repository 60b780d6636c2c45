"""Guest addresses to host pointers, in native code. `memory` explains the layout."""

from typing import NamedTuple

from emu.ebpf.engine.emitter import Value
from emu.ebpf.runtime import memory
from emu.jit.machine.ir import LINKS, Function


class Located(NamedTuple):
    """Where an address points. `host` may be used only where `exists` holds and `offset` fits."""

    row: Value
    exists: Value
    offset: Value
    host: Value


def locate(code: Function, table: Value, address: Value) -> Located:
    shifted = code.value(f"lshr i64 {address}, {memory.SPACE_SHIFT}")
    space = code.value(f"and i64 {shifted}, {memory.SPACE_MASK}")
    index = code.value(f"lshr i64 {address}, {memory.INDEX_SHIFT}")
    offset = code.value(f"and i64 {address}, {memory.OFFSET_MASK}")
    row = code.offset(table, space, f"[{memory.ROW} x i64]")
    exists = code.value(f"icmp ult i64 {index}, {column(code, row, memory.COUNT)}")
    start = code.value(f"mul i64 {index}, {column(code, row, memory.STRIDE)}")
    base = code.load(code.offset(row, memory.BASE, "i64"), LINKS, "ptr")
    return Located(row, exists, offset, code.offset(base, code.value(f"add i64 {start}, {offset}")))


def column(code: Function, row: Value, index: int) -> Value:
    return code.load(code.offset(row, index, "i64"), LINKS)


def ends_inside(code: Function, located: Located, length: int, *, write: bool) -> Value:
    """Whether the object has `length` bytes from the address on."""
    size = column(code, located.row, memory.WRITABLE if write else memory.SIZE)
    end = code.value(f"add nsw i64 {located.offset}, {length}")
    return code.value(f"icmp sle i64 {end}, {size}")
