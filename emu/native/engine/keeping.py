"""The memory and the processors that a machine's checkpoints hold."""

from collections.abc import Collection
from functools import partial

from emu.instrument.footprint import Footprint
from emu.native.engine.hooks.layout import PAGE
from emu.native.engine.kept_memory import KeptMemory
from emu.native.engine.pages import SPAN, Contents, Pool
from emu.native.engine.processor import Processor

_MOST_IDLE = 6  # processors with no process, which stay open for what they have translated
_LEAST_RESIDENT_BYTES = 48 << 20


class Keeper:
    """Checkpoints and live memory share `most_bytes`, or a little more than the guest's own size.

    If it `pins`, no processor is made again, since call stacks point to its probes.
    """

    def __init__(self, most_bytes: int, footprint: Footprint, pins: bool) -> None:
        self.pool, self._most_bytes, self._pins = Pool(), most_bytes, pins
        self.new_memory = partial(KeptMemory, pool=self.pool, footprint=footprint)
        self._processors: dict[Processor, None] = {}  # the least recently used first
        self._contents: Collection[Contents] = ()
        self._largest = 0  # of the guest's memory, as far as the limit has had to know

    def hold(self, live: Collection[Processor], contents: Collection[Contents]) -> None:
        """They have just been saved or restored, with that in their memory and shared files."""
        for processor in live:
            self._processors.pop(processor, None)
        self._processors |= dict.fromkeys(live)
        for idle in list(self._processors)[: -len(live) - _MOST_IDLE]:
            self.discard(idle)
        self._contents = contents
        room = max(self._most_bytes - self.pool.size, _LEAST_RESIDENT_BYTES)
        for processor in reversed(self._processors):
            room = kept_memory(processor).shed(room)

    def discard(self, processor: Processor) -> None:
        if processor in self._processors and not self._pins:
            del self._processors[processor]
            processor.close()

    def release(self, processor: Processor) -> None:
        """No thread uses it any more."""
        kept_memory(processor).flush()
        if processor not in self._processors:
            processor.close()

    def is_over_limit(self) -> bool:
        """The guest's own memory must fit beside the pool, or failing that, in it."""
        size = SPAN * sum(map(len, self._contents))
        limit = max(self._most_bytes - size, self._most_bytes // 2)
        if self.pool.size > max(limit, self._largest * 5 // 4):
            self.pool.sweep()
            pages = {id(page) for contents in self._contents for page in contents.bases()}
            self._largest = max(self._largest, len(pages) * PAGE)
        return self.pool.size > max(limit, self._largest * 5 // 4)

    def close(self) -> None:
        while self._processors:
            self._processors.popitem()[0].close()


def kept_memory(processor: Processor) -> KeptMemory:
    assert isinstance(processor.memory, KeptMemory)
    return processor.memory
