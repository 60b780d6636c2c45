"""Which slots hold a value that the path goes on to read.

That depends on the future, so each piece of the path is walked backwards. A slot that the rest of
the piece neither reads nor overwrites is *open*, and waits for the pieces that follow. Steps are
only counted, by what is live and open after them.
"""

from emu.instrument.paths.effects import EVERYTHING, Effects, Shape
from emu.instrument.paths.flat import FlatEffects, Masks
from emu.instrument.paths.table import Slicer, Table
from emu.jit import Array, Record, array, compiled, grown, u8, u32, u64, virtual, when_hot
from emu.jit.language.raw import Struct, address_of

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


class Waiting:
    """A lane's cases."""

    def __init__(self) -> None:
        self.cases, self.newest, self.limit = Table(_Case), Table(_Case), _MOST_CASES


class Backwards(Record):
    """A subclass says what it wants to know of each effect, and keeps that in `tallies`."""

    flat: FlatEffects
    tallies: Table
    live: Array[u64]
    _open: Array[u64]
    _first_live: Array[u64]  # these two are of the start of the newest piece
    _first_open: Array[u64]
    _summaries: Array[u8]  # each step's masks; they have `begins` once they are worked out

    def __init__(self, effects: Effects, cautious: bool, tally: type[Struct]) -> None:
        """If `cautious`, an unknown instruction, or what a fault kept from running, reads all."""
        self.effects, self._cautious, self.tallies = effects, cautious, Table(tally)
        self.flat = FlatEffects(effects, self._describe)
        self._walk, self._sweep = when_hot(self._walk_back), when_hot(self._sweep_cases)
        self._slice_steps, self._slice_cases = Slicer(), Slicer()

    def wanted(self, shape: Shape) -> int:
        """The slots that `tally` looks at."""
        raise NotImplementedError

    @virtual
    def tally(self, effect: u64, times: u64) -> None:
        """`live` has what was live after the effect."""
        raise NotImplementedError

    def follow(self, steps: memoryview, times: int, waiting: Waiting) -> None:
        self._make_room()
        earlier = waiting.cases
        if is_full := earlier.count > waiting.limit:
            waiting.cases = Table(_Case)
        self._first_live, self._first_open = self.flat.in_words(0), self.flat.in_words(EVERYTHING)
        # The cases of this piece stay apart until the earlier ones have learnt from it.
        for part in self._slice_steps(range(len(steps), 0, -1)):
            self._walk(waiting.newest, steps[part.stop : part.start], times)
        self._settle(earlier, waiting.cases, is_full)
        if is_full:
            waiting.limit = max(_MOST_CASES, 2 * waiting.cases.count)
        self._first_live, self._first_open = self.flat.in_words(0), self.flat.in_words(EVERYTHING)
        self._settle(waiting.newest, waiting.cases, False)
        if is_full:
            waiting.newest = Table(_Case)

    def flush(self, waiting: Waiting) -> None:
        """Tally all of a lane that has ended."""
        self._make_room()
        self._first_live = self._first_open = self.flat.in_words(0)
        self._settle(waiting.cases, waiting.cases, True)

    def _settle(self, cases: Table, into: Table, tallies: bool) -> None:
        for span in cases.spans():
            for part in self._slice_cases(span):
                self._sweep(part.start, part.stop, into, tallies or into is not cases, tallies)

    def _describe(self, shape: Shape) -> tuple[int, int, int]:
        reads = EVERYTHING if self._cautious and shape.may_read_anything else shape.reads
        return reads, shape.ends, self.wanted(shape)

    def _make_room(self) -> None:
        flat = self.flat
        flat.update()
        if len(self.live) < flat.width:
            self.live, self._open, self._summaries = (
                flat.in_words(0),
                flat.in_words(0),
                array(u8, 0),
            )
        if len(self._summaries) < (size := Masks.SIZE * flat.width * self.effects.steps):
            self._summaries = grown(self._summaries, u8, 2 * size)

    @compiled(inline=False)
    def _summarise(self, whole: Masks, step: u64, word: u64) -> None:
        flat, whole.begins = self.flat, True
        for effect in range(flat.start(step + 1) - 1, flat.start(step) - 1, -1):
            own = flat.masks(effect, word)
            whole.wanted |= own.wanted & ~(whole.reads | whole.ends)
            whole.reads, whole.ends = whole.reads & ~own.ends | own.reads, whole.ends | own.ends

    @compiled
    def _walk_back(self, cases: Table, steps: Array[u32], times: u64) -> None:
        live, still_open, width = self._first_live, self._first_open, self.flat.width
        summaries = address_of(self._summaries)
        for n in range(len(steps) - 1, -1, -1):
            link = 2 * steps[n] + 1
            for word in range(width - 1, -1, -1):
                masks = Masks.at(summaries + Masks.SIZE * (steps[n] * width + word))
                if not masks.begins:
                    self._summarise(masks, steps[n], word)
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
            for word in range(self.flat.width):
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
                for word in range(self.flat.width - 1, -1, -1):
                    link = _case(into, link, word, live[word], still_open[word])
                _Case.at(link).times += times

    @compiled
    def _tally_step(self, step: u64, times: u64) -> None:
        flat = self.flat
        for effect in range(flat.start(step + 1) - 1, flat.start(step) - 1, -1):
            self.tally(effect, times)
            for word in range(flat.width):
                masks = flat.masks(effect, word)
                self.live[word] = self.live[word] & ~masks.ends | masks.reads


@compiled(inline=True)
def _case(cases: Table, link: u64, word: u64, live: u64, still_open: u64) -> u64:
    if word and not live | still_open:
        return link
    return cases.find(link | word << _WORD_AT, live, still_open)
