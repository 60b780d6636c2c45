"""Steps, effects and shapes as compiled code reads them. A set of slots takes `width` words."""

from array import array
from collections.abc import Callable

from emu.instrument.args import WORD_MASK
from emu.instrument.paths.effects import Effects, Shape
from emu.jit import Record, compiled, u64
from emu.jit.language.raw import Struct, address_of, peek


class Masks(Struct):
    """One word of what a step or a shape does."""

    reads: u64  # before any overwrite
    ends: u64
    wanted: u64  # the slots that an analysis is after
    begins: u64


class FlatEffects(Record):
    """`describe` gives a shape's reads, ends and wanted slots."""

    width: u64
    _starts: u64  # this and the rest are where arrays are, which move as they grow
    _sites: u64
    _shapes: u64
    _registers: u64
    _masks: u64

    def __init__(self, effects: Effects, describe: Callable[[Shape], tuple[int, int, int]]) -> None:
        self._effects, self._describe, self._allocatable = effects, describe, 0

    def update(self) -> None:
        effects, width = self._effects, len(self._effects.names) // 64 + 1
        if (width, effects.allocatable) != (self.width, self._allocatable):
            self.width, self._allocatable, self._words = width, effects.allocatable, array("Q")
        for shape in effects.shapes[8 * len(self._words) // (Masks.SIZE * width) :]:
            for word in zip(*map(self.in_words, self._describe(shape)), strict=True):
                self._words.extend((*word, shape.begins))
        self._starts, self._sites = address_of(effects.starts), address_of(effects.sites)
        self._shapes, self._masks = address_of(effects.shape_numbers), address_of(self._words)
        self._registers = address_of(effects.registers)

    def in_words(self, slots: int) -> memoryview:
        return memoryview(array("Q", [slots >> 64 * n & WORD_MASK for n in range(self.width)]))

    @compiled(inline=True)
    def start(self, step: u64) -> u64:
        """Its first effect."""
        return peek(self._starts + 4 * step, 4)

    @compiled(inline=True)
    def site(self, effect: u64) -> u64:
        return peek(self._sites + 4 * effect, 4)

    @compiled(inline=True)
    def masks(self, effect: u64, word: u64) -> Masks:
        shape = peek(self._shapes + 4 * effect, 4)
        return Masks.at(self._masks + Masks.SIZE * (shape * self.width + word))

    @compiled(inline=True)
    def register(self, slot: u64) -> u64:
        return peek(self._registers + 4 * slot, 4)


@compiled(inline=True)
def lowest_slot(word: u64, slots: u64) -> u64:
    return 64 * word + (slots & -slots).bit_length() - 1
