"""Address spaces. Each has a processor of its own, which the threads in it take turns on."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from emu.instrument.guest import Host
from emu.native.arch.isa import Isa
from emu.native.engine.engine import Engine, Pace
from emu.native.engine.images import Images, Shelf
from emu.native.engine.memory import Memory
from emu.native.engine.processor import Processor
from emu.native.linux.state.layout import Layout
from emu.native.linux.state.mappings import Mappings
from emu.native.linux.state.outside import Outside
from emu.native.linux.state.sharing import SharedFiles
from emu.native.linux.state.user import UserMemory

if TYPE_CHECKING:
    from emu.native.engine.keeping import Keeper


class Space:
    transient = ("processor", "engine")  # to a Snapshot

    def __init__(self, processor: Processor, engine: Engine, mappings: Mappings) -> None:
        self.processor, self.engine, self.mappings = processor, engine, mappings
        self.user = UserMemory(processor.memory)


class Spaces:
    """`system_call` and `clock` answer the instructions that leave a processor."""

    def __init__(
        self,
        host: Host,
        shelf: Shelf,
        outside: Outside,
        layout: Layout,
        borrows: bool,
        pace: Pace,
        system_call: Callable[[], None],
        clock: Callable[[], int],
        keeper: Keeper | None,
    ) -> None:
        self._host, self._shelf, self._outside, self.layout = host, shelf, outside, layout
        self._pace, self._answers, self.borrows = pace, (system_call, clock), borrows
        self._users: dict[Space, int] = {}
        self.shared = SharedFiles(outside, self._memories)
        self._keeper = keeper

    def __iter__(self) -> Iterator[Space]:
        return iter(self._users)

    def attach(self) -> None:
        """Notice the probes that tools attach, until it is closed."""
        self._host.instrumentation.on_attach = self._note_probe

    def new(self, isa: Isa) -> Space:
        processor, engine = self._equipment(isa, images := Images(isa, self._shelf))
        mappings = Mappings(processor.memory, images, self._outside, self.shared, self.layout)
        space = Space(processor, engine, mappings)
        self._users[space] = 0
        return space

    def reopen(self, space: Space) -> None:
        """For a checkpoint to be restored in."""
        if (old := space.processor).is_closed:
            space.processor, space.engine = self._equipment(old.isa, old.images)
            space.mappings.memory = space.user.memory = space.processor.memory

    def enter(self, space: Space) -> None:
        self._users[space] += 1

    def has_one_user(self, space: Space) -> bool:
        return self._users[space] == 1

    def leave(self, space: Space) -> None:
        self._users[space] -= 1
        if not self._users[space]:
            del self._users[space]
            self._release(space.processor)

    def close(self) -> None:
        self._host.instrumentation.on_attach = None
        while self._users:
            self._release(self._users.popitem()[0].processor)
        self.shared.close()

    def _equipment(self, isa: Isa, images: Images) -> tuple[Processor, Engine]:
        processor = Processor(isa, images, self._keeper.new_memory if self._keeper else Memory)
        engine = Engine(processor, self._pace, self._host.progress)
        for trap in isa.traps(processor.cpu, *self._answers):
            processor.add_trap(trap)
        return processor, engine

    def _release(self, processor: Processor) -> None:
        if self._keeper:
            self._keeper.release(processor)
        else:
            processor.close()

    def _memories(self) -> Iterator[Memory]:
        return (space.processor.memory for space in self._users)

    def _note_probe(self, pc: int) -> None:
        for space in self._users:
            space.engine.note_probe(pc)
