"""The path as a stream of the steps that `effects.py` works out."""

from collections.abc import Callable, Iterator
from itertools import chain, repeat
from operator import sub

from emu.instrument.image import Image, Instruction
from emu.instrument.paths.analysis import Analysis
from emu.instrument.paths.effects import NO_BLOCK, Effects
from emu.instrument.paths.table import Table, slices
from emu.instrument.paths.tokens import BLOCK, ENTRY, EXIT, KIND, Lane, PathRecorder
from emu.instrument.tool import Tool
from emu.jit import Array, Record, compiled, u64, when_hot
from emu.jit.language.raw import Struct

Follower = Callable[[memoryview, int, Lane], None]


class _Move(Struct):
    frames: u64
    block: u64  # it has begun, and the token tells how it ends
    token: u64
    times: u64
    step: u64
    next_frames: u64


class _Walker(Record):
    frames: u64
    block: u64
    moves: Table

    def __init__(self, effects: Effects) -> None:
        self._effects, self.moves = effects, Table(_Move)

    @compiled
    def walk(self, tokens: Array[u64], steps: Array[u64], times: u64) -> None:
        frames, block, moves = self.frames, self.block, self.moves
        for n in range(len(tokens)):
            token = tokens[n]
            edge = token & KIND if token < EXIT else token  # which one comes next does not matter
            move = _Move.at(moves.find(frames, block, edge))
            if not move.times:
                move.step, move.next_frames = moves.count - 1, self._learn(frames, block, edge)
            move.times += times
            steps[n], frames = move.step, move.next_frames
            block = token - BLOCK if token < ENTRY else NO_BLOCK
        self.frames, self.block = frames, block

    def _learn(self, frames: int, block: int, token: int) -> int:
        return self._effects.add_step(frames, block, token)


class Steps(Analysis):
    """A tool's analyses of registers share one, so the path is recorded once."""

    effects: Effects  # from the first image on

    def __init__(self, tool: Tool) -> None:
        super().__init__(tool)
        self._recorder = PathRecorder(tool, self._follow)
        self.followers: list[Follower] = []  # each gets a lane's next piece, and how often it ran

    def on_image(self, image: Image) -> None:
        if not hasattr(self, "effects"):
            self.effects = Effects(image.architecture, self._recorder.blocks)
            self._walker = _Walker(self.effects)
            self._walk = when_hot(self._walker.walk)

    def totals(self) -> list[int]:
        """How often each step ran."""
        return [times for _, _, _, times, _, _ in self._walker.moves.tuples()]

    def executed(self) -> Iterator[tuple[Instruction | None, int, int]]:
        """Each effect's instruction, the number of its shape, and how often it ran."""
        effects = self.effects
        lengths = map(sub, effects.starts[1:], effects.starts)
        times = chain.from_iterable(map(repeat, self.totals(), lengths))
        return zip(effects.instructions, effects.shape_numbers, times, strict=True)

    def _follow(self, tokens: memoryview, times: int, lane: Lane) -> None:
        walker = self._walker
        steps = memoryview(bytearray(tokens.nbytes)).cast("Q")
        walker.frames, walker.block = lane.states.get(self, (0, NO_BLOCK))
        for part, its_steps in zip(slices(tokens), slices(steps), strict=True):
            self._walk(part, its_steps, times)
        lane.states[self] = walker.frames, walker.block
        for follow in self.followers:
            follow(steps, times, lane)
