"""The packet buffer, which programs see through a window that helpers move."""

from emu.ebpf.runtime.memory import Bytes, Memory, Space
from emu.errors import InputError
from emu.jit import Record, compiled, u64

MAX_PACKET_BYTES = 1 << 18  # tcpdump's largest snapshot length
_ROOM = 1 << 17


class Packet(Record):
    """The window always starts at `address`, wherever it lies in `storage`.

    Linux makes a program reload its pointers after a helper moves the packet, so it cannot tell.
    """

    address: u64
    start: u64  # of the window, in `storage`
    size: u64
    storage: memoryview
    space: Space
    _memory: Memory

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self.space = memory.allocate("the packet", MAX_PACKET_BYTES + _ROOM)
        self.address, self.storage = self.space.address(), self.space.storage
        self.move(0, 0)

    @compiled
    def window(self) -> memoryview:
        return self.storage[self.start : self.start + self.size]

    @compiled
    def move(self, start: int, size: int) -> None:
        self._memory.set_window(self.space, start, size)
        self.start, self.size = start, size

    @compiled(inline=True)
    def load(self, frame: Bytes, headroom: int) -> None:
        """Put `frame` in the window, behind `headroom` zeros."""
        if (size := len(frame)) > MAX_PACKET_BYTES:
            raise InputError(f"a packet of {size:,} bytes is past the limit of 256 KiB")
        self.storage[:headroom] = bytes(headroom)
        self.storage[headroom : headroom + size] = frame
        self.move(headroom, size)
