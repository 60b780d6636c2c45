"""Which definition each use reads, and how long values live."""

from array import array
from collections.abc import Iterator
from typing import NamedTuple

from emu.instrument.image import Image, Instruction
from emu.instrument.paths.analysis import Analysis, shared
from emu.instrument.paths.effects import Shape
from emu.instrument.paths.flat import FlatEffects
from emu.instrument.paths.steps import Steps
from emu.instrument.paths.table import Slicer
from emu.instrument.paths.tokens import Lane
from emu.instrument.paths.values import Follower
from emu.instrument.tool import Tool
from emu.jit import when_hot
from emu.jit.language.raw import address_of


class Definition(NamedTuple):
    ins: Instruction
    register: str
    executed: int
    total_lifetime: int
    max_lifetime: int


class Dependence(NamedTuple):
    definition: Instruction
    use: Instruction
    register: str
    times: int


class Lifetimes(Analysis):
    """How long the value of each write to a register lived, and what read it."""

    def __init__(self, tool: Tool) -> None:
        self._path = shared(Steps, tool)
        self._path.followers.append(self._follow)
        super().__init__(tool)
        self._slices = Slicer()

    def on_image(self, image: Image) -> None:
        if not hasattr(self, "_follower"):
            self._follower = Follower(FlatEffects(self._path.effects, self._describe))
            self._run = when_hot(self._follower.follow)
            self.writers, self.uses = self._follower.writers, self._follower.uses

    def finish(self) -> None:
        self._follower.make_room(self._path.effects.steps)
        gather = when_hot(self._follower.gather)
        for part in Slicer()(range(self._path.effects.steps)):
            gather(part.start, part.stop)

    def definitions(self) -> Iterator[Definition]:
        code, names = self._path.effects.instructions(), self._path.effects.names
        return (
            Definition(code[site], names[register], executed, total, longest)
            for site, register, _, executed, total, longest in self.writers.tuples()
            if site
        )

    def dependences(self) -> Iterator[Dependence]:
        code, names = self._path.effects.instructions(), self._path.effects.names
        return (
            Dependence(code[writer], code[reader], names[register], times)
            for writer, reader, register, times in self.uses.tuples()
        )

    def _describe(self, shape: Shape) -> tuple[int, int, int]:
        """The slots that it reads, those where it starts a value, and those that it writes."""
        among = self._path.effects.allocatable
        merged = shape.writes & ~shape.ends  # a partial write needs the old value too
        return (shape.reads | merged) & among, (shape.ends | shape.writes) & among, shape.writes

    def _follow(self, path: memoryview, times: int, lane: Lane) -> None:
        effects, follower = self._path.effects, self._follower
        follower.make_room(effects.steps)
        slots, follower.now = lane.states.get(self) or (array("Q"), 0)
        follower.fill(slots, len(effects.names))
        for part in self._slices(path):
            self._run(part, address_of(slots), times)
        lane.states[self] = slots, follower.now
