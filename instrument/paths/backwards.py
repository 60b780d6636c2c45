"""Which slots hold a value that the path goes on to read.

That depends on the future, so each piece of the path is walked backwards. A slot that the rest of
the piece neither reads nor overwrites is *open*, and waits for the pieces that follow. Steps are
only counted, by what is live and open after them. A set of slots takes `width` words.
"""

from array import array
from collections.abc import Iterable

from emu.instrument.args import WORD_MASK
from emu.instrument.paths.effects import EVERYTHING, Effects, Shape
from emu.instrument.paths.table import Table, slices
from emu.jit import Array, Record, compiled, u64, virtual, when_hot
from emu.jit.language.raw import Struct, address_of, peek

_MOST_CASES = 1 << 16  # before those that are settled are tallied and dropped
_WORD_AT = 56  # in a link
_TARGET = (1 << _WORD_AT) - 1


class _Case(Struct):
    """A step, with one word of the slots after it. Any higher words that are not 0 are in the
    cases that it links to, and the last links to 2 * step + 1."""

    link: u64
    live: u64
    open: u64
    times: u64


class Masks(Struct):
    """One word of what a step or a shape does."""

    reads: u64  # before any overwrite
    ends: u64
    wanted: u64  # the slots whose liveness matters


class Tally(Struct):
    effect: u64
    kind: u64
    detail: u64
    value: u64


class Waiting:
    """A lane's cases."""

    def __init__(self) -> None:
        self.cases, self.newest, self.limit = Table(_Case), Table(_Case), _MOST_CASES


class Backwards(Record):
    """A subclass says what it wants to know of each effect, and keeps that in `tallies`."""

    width: u64
    tallies: Table
    live: Array[u64]
    _open: Array[u64]
    _first_live: Array[u64]  # these two are of the start of the newest piece
    _first_open: Array[u64]
    _step_masks: u64  # these four are where arrays are, which move as they grow
    _shape_masks: u64
    _starts: u64
    _shape_numbers: u64

    def __init__(self, effects: Effects, cautious: bool) -> None:
        """If `cautious`, an unknown instruction, or what a fault kept from running, reads all."""
        self.effects, self._cautious, self.tallies = effects, cautious, Table(Tally)
        self._shapes: list[tuple[int, int, int]] = []
        self._walk, self._sweep = when_hot(self._walk_back), when_hot(self._sweep_cases)

    def wanted(self, shape: Shape) -> int:
        """The slots that `tally` looks at."""
        raise NotImplementedError

    @virtual
    def tally(self, effect: u64, masks: u64, times: u64) -> None:
        """`live` has what was live after the effect; `masks` is the address of its shape's."""
        raise NotImplementedError

    def follow(self, steps: memoryview, times: int, waiting: Waiting) -> None:
        self._learn()
        earlier = waiting.cases
        if is_full := earlier.count > waiting.limit:
            waiting.cases = Table(_Case)
        self._first_live, self._first_open = self._words(0), self._words(EVERYTHING)
        # The cases of this piece stay apart until the earlier ones have learnt from it.
        for part in reversed(slices(steps)):
            self._walk(waiting.newest, part, times)
        self._settle(earlier, waiting.cases, is_full)
        if is_full:
            waiting.limit = max(_MOST_CASES, 2 * waiting.cases.count)
        self._first_live, self._first_open = self._words(0), self._words(EVERYTHING)
        self._settle(waiting.newest, waiting.cases, False)
        if is_full:
            waiting.newest = Table(_Case)

    def flush(self, waiting: Waiting) -> None:
        """Tally all of a lane that has ended."""
        self._learn()
        self._first_live = self._first_open = self._words(0)
        self._settle(waiting.cases, waiting.cases, True)

    def _settle(self, cases: Table, into: Table, tallies: bool) -> None:
        for span in cases.spans():
            self._sweep(span.start, span.stop, into, tallies or into is not cases, tallies)

    def _learn(self) -> None:
        effects = self.effects
        if (width := len(effects.names) // 64 + 1) > self.width:
            self.width, self._step_words, self._shape_words = width, array("Q"), array("Q")
            self.live, self._open = self._words(0), self._words(0)
        for shape in effects.shapes[len(self._shapes) :]:
            reads = EVERYTHING if self._cautious and shape.may_read_anything else shape.reads
            self._shapes.append((reads, shape.ends, self.wanted(shape)))
        for masks in self._shapes[len(self._shape_words) // (3 * width) :]:
            self._append(self._shape_words, masks)
        for step in range(len(self._step_words) // (3 * width), effects.steps):
            self._append(self._step_words, self._summary(step))
        self._step_masks, self._shape_masks = map(address_of, (self._step_words, self._shape_words))
        self._starts, self._shape_numbers = map(address_of, (effects.starts, effects.shape_numbers))

    def _summary(self, step: int) -> tuple[int, int, int]:
        starts, reads, ends, wanted = self.effects.starts, 0, 0, 0
        for number in reversed(self.effects.shape_numbers[starts[step] : starts[step + 1]]):
            own_reads, own_ends, own_wanted = self._shapes[number]
            wanted |= own_wanted & ~(reads | ends)
            reads, ends = reads & ~own_ends | own_reads, ends | own_ends
        return reads, ends, wanted

    def _append(self, words: "array[int]", masks: Iterable[int]) -> None:
        words.extend([mask >> 64 * n & WORD_MASK for n in range(self.width) for mask in masks])

    def _words(self, mask: int) -> memoryview:
        self._append(words := array("Q"), [mask])
        return memoryview(words)

    @compiled
    def _walk_back(self, cases: Table, steps: Array[u64], times: u64) -> None:
        live, still_open, width = self._first_live, self._first_open, self.width
        for n in range(len(steps) - 1, -1, -1):
            link = 2 * steps[n] + 1
            for word in range(width - 1, -1, -1):
                masks = Masks.at(self._step_masks + Masks.SIZE * (steps[n] * width + word))
                after, undecided = live[word], still_open[word]
                link = _case(cases, link, word, after & masks.wanted, undecided & masks.wanted)
                live[word] = after & ~masks.ends | masks.reads
                still_open[word] = undecided & ~(masks.reads | masks.ends)
            _Case.at(link).times += times

    @compiled
    def _sweep_cases(self, start: u64, stop: u64, into: Table, moves: bool, tallies: bool) -> None:
        """Apply what is known at the start of a piece to earlier cases."""
        live, still_open = self.live, self._open
        for address in range(start, stop, _Case.SIZE):
            case = _Case.at(address)
            if not case.times:
                continue
            for word in range(self.width):
                live[word] = still_open[word] = 0
            link, is_open, changes = address, False, moves
            while not link & 1:
                part = _Case.at(link)
                word, link = part.link >> _WORD_AT, part.link & _TARGET
                live[word] = part.live | part.open & self._first_live[word]
                still_open[word] = part.open & self._first_open[word]
                is_open = is_open or still_open[word] != 0
                changes = changes or still_open[word] != part.open
            if not changes:
                continue
            times, case.times = case.times, 0
            if tallies and not is_open:
                self._tally_step(link >> 1, times)
            else:
                for word in range(self.width - 1, -1, -1):
                    link = _case(into, link, word, live[word], still_open[word])
                _Case.at(link).times += times

    @compiled
    def _tally_step(self, step: u64, times: u64) -> None:
        first, end = peek(self._starts + 8 * step), peek(self._starts + 8 * step + 8)
        for effect in range(end - 1, first - 1, -1):
            shape = peek(self._shape_numbers + 8 * effect)
            at = self._shape_masks + Masks.SIZE * shape * self.width
            self.tally(effect, at, times)
            for word in range(self.width):
                masks = Masks.at(at + Masks.SIZE * word)
                self.live[word] = self.live[word] & ~masks.ends | masks.reads


@compiled(inline=True)
def _case(cases: Table, link: u64, word: u64, live: u64, still_open: u64) -> u64:
    if word and not live | still_open:
        return link
    return cases.find(link | word << _WORD_AT, live, still_open)
