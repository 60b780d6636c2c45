"""A routine's control-flow graph. Every analysis hangs off it, and runs when first wanted."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from emu.instrument.flow.code import Block, Ins
from emu.instrument.flow.conditionals import Conditional, find_conditionals
from emu.instrument.flow.def_use import DefUse
from emu.instrument.flow.effects import Convention
from emu.instrument.flow.graph import Graph
from emu.instrument.flow.liveness import DeadWrite, Liveness
from emu.instrument.flow.loops import IrreducibleRegion, Loop, irreducible_regions, natural_loops


class ControlFlowGraph(Graph[Block, Ins]):
    def __init__(self, code: Mapping[Block, Sequence[Ins]], convention: Convention) -> None:
        super().__init__(code)
        self._convention = convention

    @cached_property
    def loops(self) -> Sequence[Loop[Block]]:
        return natural_loops(self)

    def loop_of(self, block: Block) -> Loop[Block] | None:
        """The innermost loop that holds `block`."""
        return self._innermost.get(block)

    @cached_property
    def irreducible_regions(self) -> Sequence[IrreducibleRegion[Block]]:
        return list(irreducible_regions(self))

    @cached_property
    def liveness(self) -> Liveness[Block, Ins]:
        return Liveness(self, self._convention)

    @cached_property
    def pressure(self) -> Mapping[int, int]:
        """How many registers hold a live value, by pc."""
        return dict(self.liveness.pressure())

    @property
    def max_pressure(self) -> int:
        return max(self.pressure.values(), default=0)

    @cached_property
    def dead_writes(self) -> Sequence[DeadWrite[Ins]]:
        return list(self.liveness.dead_writes())

    @cached_property
    def def_use(self) -> DefUse[Ins]:
        return DefUse(self.liveness)

    @cached_property
    def conditionals(self) -> Sequence[Conditional[Block, Ins]]:
        return list(find_conditionals(self))

    @cached_property
    def _innermost(self) -> dict[Block, Loop[Block]]:
        return {block: loop for loop in self.loops for block in loop.own_blocks}
