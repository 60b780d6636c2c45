"""Raw code: r1 points at the user's memory, and r2 is its length."""

from collections.abc import Mapping
from typing import Any

from emu.ebpf.isa.integers import WORD
from emu.ebpf.runtime.invocation import ProgramContext
from emu.ebpf.runtime.memory import Bytes, Space
from emu.errors import UsageError
from emu.jit import compiled


class Raw(ProgramContext):
    default_frame = b""
    default_input = "no memory: r1 = r2 = 0"
    value_mask = WORD

    _mem: bytes | None = None
    _space: Space | None = None

    def configure(self, fields: Mapping[str, Any], mem: bytes | None) -> None:
        if fields:
            raise UsageError("raw code has no context fields; give its program type with --type")
        self._mem = mem

    def load(self, frame: Bytes) -> None:
        if frame and self._mem is not None:
            raise UsageError("raw code takes one input, so give packets or --mem, not both")
        data, memory = frame or self._mem or b"", self.memory
        if self._space is None or len(data) > len(self._space.storage):
            room = 1 << 16 if len(data) < 1 << 16 else min(2 * len(data), len(data) + (1 << 20))
            self._space = memory.allocate("the input memory", room)
        self._space.storage[: len(data)] = data
        memory.set_window(self._space, 0, len(data))
        self.address = self._space.first if data else 0
        self.set_arguments(self.address, len(data))

    def output(self) -> bytes:
        return bytes(self.memory.rest(self.address))

    @compiled
    def legacy_bytes(self, offset: int, size: int) -> memoryview:
        whole = self.memory.rest(self.address)
        return whole[offset : offset + size] if offset >= 0 else whole[:0]
