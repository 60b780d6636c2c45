"""The guest's memory, as a system call reads and writes it."""

import struct
from typing import Any

from emu.native.engine.memory import Memory
from emu.native.linux.state.outside import Span


class UserMemory:
    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.written: list[Span] = []  # by the call that is under way, for a trace to hold

    def put(self, address: int, data: bytes) -> None:
        if data:
            self.memory.write(address, data)
            self.written.append((address, len(data)))

    def pack(self, address: int, layout: str, *values: object) -> None:
        self.put(address, struct.pack("<" + layout, *values))

    def unpack(self, layout: str, address: int) -> tuple[Any, ...]:
        return struct.unpack("<" + layout, self.memory.read(address, struct.calcsize("<" + layout)))
