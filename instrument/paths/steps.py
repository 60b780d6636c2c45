"""The path as a stream of the steps that `effects.py` works out."""

from array import array
from collections.abc import Callable

from emu.instrument.image import Image
from emu.instrument.paths.analysis import Analysis
from emu.instrument.paths.effects import NO_BLOCK, Effects
from emu.instrument.paths.table import Slicer
from emu.instrument.paths.tokens import Lane, PathRecorder
from emu.instrument.paths.walker import Walker
from emu.instrument.tool import Tool
from emu.jit import grown, u32, when_hot

Follower = Callable[[memoryview, int, Lane], None]

_PIECE = 1 << 18  # steps; at the end of each, followers go over all that they have left open


class Steps(Analysis):
    """A tool's analyses of registers share one, so the path is recorded once."""

    effects: Effects  # from the first image on

    def __init__(self, tool: Tool) -> None:
        self._recorder = PathRecorder(tool, self._follow)
        super().__init__(tool)
        self.followers: list[Follower] = []  # each gets a lane's next piece, and how often it ran
        self._held: dict[Lane, tuple[array[int], int]] = {}
        self._slices = Slicer()

    def on_image(self, image: Image) -> None:
        if not hasattr(self, "effects"):
            self.effects = Effects(image.architecture, self._recorder.blocks)
            self._walker = Walker(self.effects)
            self._walk = when_hot(self._walker.walk)

    def finish(self) -> None:
        for lane in list(self._held):
            self._hand_over(lane)

    def _follow(self, tokens: memoryview, times: int, lane: Lane) -> None:
        walker = self._walker
        if len(walker.steps) < len(tokens):
            walker.steps = grown(walker.steps, u32, len(tokens))
        walker.frames, walker.block = lane.states.get(self, (0, NO_BLOCK))
        walker.count = 0
        for part in self._slices(tokens):
            self._walk(part)
        lane.states[self] = walker.frames, walker.block
        if lane in self._held and self._held[lane][1] != times:
            self._hand_over(lane)
        held, _ = self._held.setdefault(lane, (array("I"), times))
        held.frombytes(walker.steps[: walker.count].cast("B"))
        if len(held) >= _PIECE or lane.is_over:
            self._hand_over(lane)

    def _hand_over(self, lane: Lane) -> None:
        steps, times = self._held.pop(lane)
        for follow in self.followers:
            follow(memoryview(steps), times, lane)
