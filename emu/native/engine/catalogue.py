"""The record of each block that has run, in a table where the block hook finds it."""

from __future__ import annotations

import itertools
from array import array
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from emu.instrument.image import Image
from emu.instrument.instrumentation import Instrumentation
from emu.instrument.probes import DELETED, ProbeTable
from emu.jit.language.raw import address_of
from emu.native.arch.isa import Isa
from emu.native.engine.context import NativeContext
from emu.native.engine.discovery import Discovery, Found
from emu.native.engine.hooks import layout
from emu.native.engine.hooks.layout import LOADS_SP, PAGE_BITS, SLOT_MASK, WRITABLE, WRITE
from emu.native.engine.processor import Processor
from emu.native.engine.stepping import Stepping

if TYPE_CHECKING:
    from emu.native.engine.blocks import BlockBuilder, Built

_Key = tuple[int, bytes, int, int | None]  # pc, code, variant and instruction limit
_SHORTENED, _SKIPPED = -1, -2  # the other variants are kinds
_REST = (0,) * (len(layout.BLOCK_INDEX) - layout.BLOCK_INDEX["runs"])


class _Table:
    def __init__(self, edition: int) -> None:
        self.slots = memoryview(layout.reserve(8 * (SLOT_MASK + 1))).cast("Q")
        self.scanned: dict[int, array[int]] = {}  # records by slot, to keep them alive
        self.edition = edition


class NeedsPatch(Exception):
    """Code cannot run until these bytes are written at this address."""


class Catalogue:
    """While nothing is watched, a block is only scanned and counted, which is far quicker."""

    def __init__(
        self,
        processor: Processor,
        tools: Instrumentation | None,
        context: NativeContext,
        is_debugged: bool,
    ) -> None:
        self._is_debugged = is_debugged  # then it follows coroutines though nothing is watched
        self._processor, self._memory, self._scan = processor, processor.memory, processor.isa.scan
        self._context, self.stepping = context, Stepping(processor)
        self._built: dict[_Key, Built] = {}
        self._keys: dict[int, list[_Key]] = defaultdict(list)  # of those, by the page of each end
        self._held: set[int] = set()  # the pc of each of their instructions
        self.builds, self._editions = 0, itertools.count(1)
        self._unwatched: tuple[_Table, int] | None = None  # and the version of the code in it
        self._show_to(tools)
        self._new_table()

    def show_to(self, tools: Instrumentation | None) -> None:
        """From now on. The table of unwatched blocks is kept, for when there are no tools again."""
        version, kept = self._memory.code_version, self._unwatched
        self._unwatched = kept if self.tools else (self._table, version)
        for known in (self._built, self._keys, self._held):
            known.clear()
        self._show_to(tools)
        self._new_table(kept[0] if kept and kept[1] == version and not tools else None)

    def clear(self) -> None:
        self._processor.state.current = self._processor.state.idle
        self.show_to(None)
        self._new_table()
        self._unwatched = None

    def find(self, pc: int, size: int, most: int) -> tuple[int, int]:
        """The address of a block's record, and its instruction count, which is at most `most`."""
        (code, rights), slot = self._memory.fetch(pc, size), pc & SLOT_MASK
        kind = WRITABLE if rights & WRITE else 0
        scanned = None if self.watching and self._is_wanted(pc, size) else self._scan(code, pc)
        if scanned and scanned[0] <= most:
            count, ending, last_pc = scanned
            if self._is_debugged and _loads_stack_pointer(self._processor.isa, code):
                kind |= LOADS_SP
            record = array("Q", (pc, size, count, kind | ending, last_pc, pc + size, *_REST))
            self._table.scanned[slot] = record
            address = record.buffer_info()[0]
        else:
            address, count, *_ = self._find_built((pc, code, kind, None))
            if count > most:
                return self._find_built((pc, code, kind, most)).address, most
        self._table.slots[slot] = address
        return address, count

    def shortened(self, pc: int, size: int, count: int, skipped: bool) -> int:
        """The address of a record for the first `count` instructions of a block."""
        key = pc, self._memory.peek(pc, size), _SKIPPED if skipped else _SHORTENED, count
        if key not in self._built:
            code = self.discovery.instructions(pc, size)
            self._remember(key, code, self._builder.build(code[:count], count, size, 0, skipped))
        return self._built[key].address

    def start_stepping(self, addresses: range | None) -> None:
        self.stepping.start(addresses)
        self._start_watching()
        if addresses:
            self._drop(addresses)
        else:
            self._built.clear()
            self._new_table()

    def note_probe(self, pc: int) -> None:
        """A tool attached a probe, perhaps to code that has already run."""
        if not self.tools:
            return
        self._start_watching()
        if pc in self._held:
            self._drop(range(pc, pc + 1))

    def forget(self, addresses: range) -> None:
        self.discovery.forget(addresses)
        self._drop(addresses)

    def _show_to(self, tools: Instrumentation | None) -> None:
        wants_traces = tools is not None and tools.wants_traces
        shown_to = tools if wants_traces else None
        self.discovery = Discovery(self._memory, self._processor.images, shown_to)
        self.watching = wants_traces or (tools is not None and tools.has_probes)
        self.tools = tools
        self._block_runs = tools.answers.block_runs if tools and not self._is_debugged else []
        self._places = tools.places if tools else None

    def _is_wanted(self, pc: int, size: int) -> bool:
        if self._places is None or self.stepping.touches(addresses := range(pc, pc + size)):
            return True
        return any(not places.isdisjoint(addresses) for places in self._places)

    def _probes_in(self, image: Image) -> ProbeTable:
        return self.tools.probes_in(image) if self.tools else ProbeTable()

    def _start_watching(self) -> None:
        if not self.watching:
            self.watching = True
            self._new_table()

    def _drop(self, addresses: range) -> None:
        """The blocks that reach into them are built again when they next run."""
        start, stop = addresses.start, addresses.stop
        for page in self._keys.keys() & range(start >> PAGE_BITS, (stop - 1 >> PAGE_BITS) + 1):
            for key in [k for k in self._keys[page] if k[0] < stop and start < k[0] + len(k[1])]:
                self._keys[page].remove(key)
                self._built.pop(key, None)
                self._table.slots[key[0] & SLOT_MASK] = 0
                self._table.edition = next(self._editions)
                self._publish()

    def _find_built(self, key: _Key) -> Built:
        if key not in self._built:
            pc, raw, kind, most = key
            code, addresses = self.discovery.instructions(pc, len(raw)), range(pc, pc + len(raw))
            count, is_stepped = most or len(code), self.stepping.touches(addresses)
            for index, (ins, _) in enumerate(code[1:count], 1):
                operation = ins.operation
                if operation.starts_block or (is_stepped and operation.starts_stepped_block):
                    count = index
                    break
            deleted = self._follow_edits(code[:count])
            built = self._builder.build(
                code, deleted or count, len(raw), kind, deleted=bool(deleted)
            )
            if built.has_steps or is_stepped:
                self.stepping.require(addresses)
            self._remember(key, code, built)
        return self._built[key]

    def _follow_edits(self, code: Sequence[Found]) -> int:
        """Which is the first deleted instruction, from 1; 0 if none is."""
        for position, (ins, _) in enumerate(code if self.tools and self.tools.has_edits else (), 1):
            new = self._probes_in(ins.routine.image).edits.get((ins.pc, ins.raw))
            if new == DELETED:
                return position
            if new:
                raise NeedsPatch(ins.pc, new)
        return 0

    def _remember(self, key: _Key, code: Sequence[Found], built: Built) -> None:
        self._built[key] = built
        self.builds += 1
        instructions = [ins for ins, _ in code[: built.length]]
        self._held.update([ins.pc for ins in instructions])
        self._block_runs.append((instructions, *built.runs))
        for page in {key[0] >> PAGE_BITS, key[0] + len(key[1]) - 1 >> PAGE_BITS}:
            self._keys[page].append(key)

    @cached_property
    def _builder(self) -> BlockBuilder:
        from emu.native.engine.blocks import BlockBuilder

        return BlockBuilder(self._processor, self._probes_in, self._context, self.note_probe)

    def _new_table(self, kept: _Table | None = None) -> None:
        self._table = kept or _Table(next(self._editions))
        self._publish()

    def _publish(self) -> None:
        state = self._processor.state
        state.table = address_of(self._table.slots)
        state.edition, state.gate = self._table.edition, 0


@lru_cache(1 << 17)
def _loads_stack_pointer(isa: Isa, code: bytes) -> bool:
    return any(operation.loads_stack_pointer for _, _, operation in isa.decode(code, 0))
