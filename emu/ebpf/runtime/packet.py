"""The packet buffer, which programs see through a window that helpers move."""

from emu.ebpf.runtime.memory import BASE, ROW, SIZE, Memory
from emu.errors import InputError

MAX_PACKET_BYTES = 1 << 18  # tcpdump's largest snapshot length
_ROOM = 1 << 17


class Packet:
    """The window always starts at `address`, wherever it lies in `storage`.

    Linux makes a program reload its pointers after a helper moves the packet, so it cannot tell.
    """

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self.space = memory.allocate("the packet", MAX_PACKET_BYTES + _ROOM)
        self.address, self.storage = self.space.address(), self.space.storage
        self._row = self.space.number * ROW
        self.move(0, 0)

    @property
    def start(self) -> int:
        """Of the window, in `storage`."""
        return self._memory.table[self._row + BASE] - self.space.host

    @property
    def size(self) -> int:
        return self._memory.table[self._row + SIZE]

    def window(self) -> memoryview:
        return self._memory.views[self.space.number]

    def move(self, start: int, size: int) -> None:
        self._memory.set_window(self.space, start, size)

    def load(self, frame: bytes, headroom: int) -> None:
        """Put `frame` in the window, behind `headroom` zeros."""
        if len(frame) > MAX_PACKET_BYTES:
            raise InputError(f"a packet of {len(frame):,} bytes is past the limit of 256 KiB")
        self.storage[: headroom + len(frame)] = bytes(headroom) + frame
        self.move(headroom, len(frame))
