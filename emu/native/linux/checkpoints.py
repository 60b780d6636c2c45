"""A replayed system in the middle of its run, to come back to any number of times.

The kernel's objects are put back in place. Processors, memory, call stacks and shared files are
too large to copy whole, and each saves itself.
"""

from emu.instrument.snapshot import Snapshot
from emu.native.engine.keeping import Keeper, kept_memory
from emu.native.linux.state.spaces import Spaces
from emu.native.linux.state.table import Table

_STATEFUL = (
    "emu.native.linux.",
    "emu.native.engine.stack",
    "emu.native.engine.regions",
    "emu.instrument.threads",
)


class Checkpoint:
    """It is taken while the running thread rests between two blocks."""

    def __init__(
        self, system: object, instructions: int, table: Table, spaces: Spaces, keeper: Keeper
    ) -> None:
        self.instructions = instructions
        self._spaces, self._keeper, keep = spaces, keeper, keeper.pool.keep
        self._engines = {space: space.engine.save(keep) for space in spaces}
        self._memories = {space: kept_memory(space.processor).save() for space in spaces}
        self._stores = {store: store.save(keep) for store in spaces.shared.in_use()}
        strands = (thread.strand for thread in table.threads.values())
        self._stacks = {strand: strand.call_stack.save(keep) for strand in strands}
        self._objects = Snapshot([system], _STATEFUL)
        self._hold()

    def restore(self) -> None:
        """Once the system has been closed."""
        self._objects.restore()
        for store, contents in self._stores.items():
            store.restore(contents)
        for strand, frames in self._stacks.items():
            strand.call_stack.restore(frames)
            strand.unfinished = None
        for space, saved in self._engines.items():
            if space.engine.is_worn:
                self._keeper.discard(space.processor)
            self._spaces.reopen(space)
            space.engine.restore(saved)
            kept_memory(space.processor).restore(self._memories[space])
        self._hold()

    def _hold(self) -> None:
        contents = [*(saved.contents for saved in self._memories.values()), *self._stores.values()]
        self._keeper.hold([space.processor for space in self._engines], contents)
