"""The guest's memory, as a system call reads and writes it."""

import struct
from collections.abc import Sequence
from typing import Any

from emu.native.engine.hooks.layout import READ, WRITE
from emu.native.engine.memory import BadAddress, Memory
from emu.native.linux.state.errors import require
from emu.native.linux.state.outside import Span

MAX_VECTORS = 1024
LARGEST_TRANSFER = 0x7FFFF000


class UserMemory:
    transient = ("memory", "written")  # to a Snapshot

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.written: list[Span] = []  # by the call that is under way, for a trace to hold

    def put(self, address: int, data: bytes) -> None:
        if data:
            self.memory.write(address, data)
            self.written.append((address, len(data)))

    def refresh(self, address: int, data: bytes) -> None:
        """The same, whether or not the guest may write there."""
        self.memory.fill(address, data)
        self.written.append((address, len(data)))

    def pack(self, address: int, layout: str, *values: object) -> None:
        self.put(address, struct.pack("<" + layout, *values))

    def unpack(self, layout: str, address: int) -> tuple[Any, ...]:
        return struct.unpack("<" + layout, self.memory.read(address, struct.calcsize("<" + layout)))

    def word(self, address: int, layout: str = "Q") -> int:
        return int(self.unpack(layout, address)[0])

    def optional(self, address: int, size: int) -> bytes | None:
        return self.memory.read(address, size) if address else None

    def vectors(self, address: int, count: int) -> list[Span]:
        """An array of iovecs."""
        require(0 <= count <= MAX_VECTORS)
        words = self.unpack(f"{2 * count}Q", address)
        require(not any(size >> 63 for size in words[1::2]))
        return list(zip(words[::2], words[1::2], strict=True))

    def room(self, spans: Sequence[Span], access: int = WRITE) -> int:
        """A transfer goes as far as the first bad address."""
        total = 0
        for address, size in spans:
            total += (reach := self.memory.regions.reach(address, size, access))
            if reach < size:
                break
        return min(total, LARGEST_TRANSFER)

    def gather(self, spans: Sequence[Span]) -> bytes:
        left, parts = self.room(spans, READ), []
        if not left and any(size for _, size in spans):
            raise BadAddress
        for address, size in spans:
            parts.append(self.memory.read(address, min(size, left)) if left and size else b"")
            left -= len(parts[-1])
        return b"".join(parts)

    def scatter(self, spans: Sequence[Span], data: bytes) -> None:
        done = 0
        for address, size in spans:
            self.put(address, data[done : done + size])
            done += size
