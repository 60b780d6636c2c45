"""The open-coded iterator over the bits that are set in some words."""

from emu.ebpf.helpers.registry import helper
from emu.ebpf.isa.integers import U32, s32
from emu.ebpf.maps.slab import Slabs
from emu.ebpf.model.memory import OF_KERNEL, KernelMemory
from emu.ebpf.runtime.errno import E2BIG, EFAULT, EINVAL
from emu.ebpf.runtime.memory import Memory
from emu.jit import Record, compiled

_MOST_WORDS = 511
# The iterator holds the address of its copy of the words, their number, and the last bit given.
_COPY, _WORDS, _BIT = 0, 8, 12


class _Copies(Record):
    slabs: Slabs

    def __init__(self, memory: Memory) -> None:
        self.slabs = Slabs(memory, "the words of a bit iterator")


@helper("bpf_iter_bits_new")
@compiled
def new(
    memory: Memory, kernel: KernelMemory, copies: _Copies, iterator: int, source: int, words: int
) -> int:
    words &= U32
    memory.write_int(iterator + _COPY, 8, 0)
    memory.write_int(iterator + _WORDS, 8, U32 << 32)
    if not source or not words:
        return -EINVAL
    if words > _MOST_WORDS:
        return -E2BIG
    slab = copies.slabs.of(8 * words)
    if not kernel.copy(memory.backing(copy := slab.take()), source, OF_KERNEL):
        slab.free(copy)
        return -EFAULT
    memory.write_int(iterator + _COPY, 8, copy)
    memory.write_int(iterator + _WORDS, 4, words)
    return 0


@helper("bpf_iter_bits_next")
@compiled
def next_bit(memory: Memory, iterator: int) -> int:
    copy, words = memory.read_int(iterator + _COPY, 8), memory.read_int(iterator + _WORDS, 4)
    bit = max(s32(memory.read_int(iterator + _BIT, 4)) + 1, 0)
    while bit < 64 * words:
        if rest := memory.read_int(copy + bit // 64 * 8, 8) >> bit % 64:
            memory.write_int(iterator + _BIT, 4, bit + (rest & -rest).bit_length() - 1)
            return iterator + _BIT
        bit += 64 - bit % 64
    return 0


@helper("bpf_iter_bits_destroy")
@compiled
def destroy(memory: Memory, copies: _Copies, iterator: int) -> int:
    if 0 < (words := memory.read_int(iterator + _WORDS, 4)) <= _MOST_WORDS:
        copies.slabs.of(8 * words).free(memory.read_int(iterator + _COPY, 8))
    memory.write_int(iterator + _WORDS, 4, 0)
    return 0
