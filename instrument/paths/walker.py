"""Turning tokens into steps. A stretch of tokens that keeps coming back becomes one long step.

A stretch ends at the least token in a window, so a loop is cut in the same places each time round.
A long one that is not yet common is cut into short ones, and those into single tokens.
"""

from emu.instrument.args import WORD_MASK
from emu.instrument.paths.effects import NO_BLOCK, Effects
from emu.instrument.paths.table import Table
from emu.instrument.paths.tokens import BLOCK, ENTRY, EXIT, KIND
from emu.jit import Array, Record, array, compiled, grown, u32, u64
from emu.jit.language.raw import Struct, address_of, peek, view_at

_LONG, _SHORT = 24, 6  # a stretch has more tokens than this, and at most twice as many
_COMMON = 32  # sightings, which by then have cost as much as a new step does
_MOST_JOINED_EFFECTS = 1 << 21
_CANDIDATE_BITS = 16
_HALF = (1 << 32) - 1


class _Move(Struct):
    frames: u64
    block: u64  # it has begun, and the token tells how it ends
    token: u64  # or a stretch's hash
    step: u32  # plus 1
    next_frames: u32
    tokens: u64  # where a stretch's are
    length: u64


class Walker(Record):
    frames: u64
    block: u64
    count: u64  # of `steps`
    steps: Array[u32]
    _moves: Table
    _plain: Array[u32]  # by block: the step, plus 1, on to another block in the outermost frame
    _stretches: Table
    _candidates: Array[u64]  # by hash: the hash, with a count in its low byte
    _known: u64  # steps
    _sightings: u64
    _room: int

    def __init__(self, effects: Effects) -> None:
        self._effects, self._moves, self._stretches = effects, Table(_Move), Table(_Move)
        self._candidates, self._kept = array(u64, 1 << _CANDIDATE_BITS), list[bytes]()
        self._sightings, self._room = _COMMON, _MOST_JOINED_EFFECTS

    @compiled
    def walk(self, tokens: Array[u64]) -> None:
        """Add to `steps`, which has room for one a token."""
        at, end = address_of(tokens), address_of(tokens) + 8 * len(tokens)
        while at < end:
            stop = _cut(at, end, _LONG)
            key, first, frames, block = _hash(at, stop), self.count, self.frames, self.block
            if not self._repeat(key, at, stop):
                self._walk_short(at, stop)
                if self._is_common(key):
                    self._join(frames, block, key, at, stop, first)
            at = stop

    @compiled(inline=False)
    def _walk_short(self, at: u64, end: u64) -> None:
        while at < end:
            stop = _cut(at, end, _SHORT)
            key, first, frames, block = _hash(at, stop), self.count, self.frames, self.block
            if not self._repeat(key, at, stop):
                for address in range(at, stop, 8):
                    self._walk_one(peek(address))
                if self._is_common(key):
                    self._join(frames, block, key, at, stop, first)
            at = stop

    @compiled(inline=True)
    def _walk_one(self, token: u64) -> None:
        block, plain = self.block, self._plain
        if token < ENTRY and not self.frames and block < len(plain) and plain[block]:
            self._make(plain[block], 0, token)
        else:
            self._look_up(token)

    @compiled(inline=False)
    def _look_up(self, token: u64) -> None:
        edge = token & KIND if token < EXIT else token  # which one comes next does not matter
        move = _Move.at(self._moves.find(self.frames, self.block, edge))
        if not move.step:
            move.next_frames = self._learn(self.frames, self.block, edge)
            move.step = self._known
            if edge == BLOCK and not self.frames | move.next_frames and self.block != NO_BLOCK:
                if self.block >= len(self._plain):
                    self._grow()
                self._plain[self.block] = move.step
        self._make(move.step, move.next_frames, token)

    @compiled(inline=True)
    def _repeat(self, key: u64, at: u64, stop: u64) -> bool:
        move = _Move.at(self._stretches.get(self.frames, self.block, key))
        if move is None or view_at(at, stop - at) != view_at(move.tokens, move.length):
            return False
        self._make(move.step, move.next_frames, peek(stop - 8))
        return True

    @compiled(inline=True)
    def _make(self, step: u64, frames: u64, last_token: u64) -> None:
        self.steps[self.count] = step - 1
        self.count += 1
        self.frames = frames
        self.block = last_token - BLOCK if last_token < ENTRY else NO_BLOCK

    @compiled(inline=True)
    def _is_common(self, key: u64) -> bool:
        """Stretches that share a place wear down each other's count."""
        place, tag = key >> 64 - _CANDIDATE_BITS, key & ~0xFF
        seen = self._candidates[place]
        if seen & ~0xFF == tag:
            seen += 1
        else:
            seen = seen - 1 if seen & 0xFF else tag + 1
        is_common = seen & 0xFF >= self._sightings
        self._candidates[place] = 0 if is_common else seen
        return is_common and self._room > 0

    @compiled(inline=False)
    def _join(self, frames: u64, block: u64, key: u64, at: u64, stop: u64, first: u64) -> None:
        move = _Move.at(self._stretches.find(frames, block, key))
        if not move.step:
            move.next_frames = self.frames
            self._keep(address_of(move), at, stop, first)

    def _learn(self, frames: int, block: int, token: int) -> int:
        frames, self._known = self._effects.add_step(frames, block, token), self._effects.steps
        return frames

    def _grow(self) -> None:
        self._plain = grown(self._plain, u32, 2 * self.block + 64)

    def _keep(self, address: int, at: int, stop: int, first: int) -> None:
        move = _Move.at(address)
        self._room -= self._effects.join(self.steps[first : self.count])
        self._kept.append(tokens := bytes(view_at(at, stop - at)))
        move.step, move.tokens, move.length = self._effects.steps, address_of(tokens), len(tokens)


@compiled(inline=True)
def _cut(at: u64, end: u64, least: u64) -> u64:
    if at + 16 * least > end:
        return end
    best = _HALF
    for n in range(least, 2 * least):
        best = min(best, (peek(at + 8 * n) << 6 | n) & _HALF)
    return at + 8 * (best & 63) + 8 & WORD_MASK


@compiled(inline=True)
def _hash(at: u64, stop: u64) -> u64:
    low = high = 1
    for address in range(at, stop, 8):
        low = (low << 5 | low >> 59) + peek(address) & WORD_MASK
        high = high + low & WORD_MASK
    return (low ^ high << 17) * 0x9E3779B97F4A7C15 & WORD_MASK
