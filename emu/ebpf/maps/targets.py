"""Maps of devices, CPUs, sockets and cgroups.

Linux fills these from file descriptors. Here any number stands for the thing itself.
"""

from __future__ import annotations

from itertools import count

from emu.ebpf.maps.base import Definition, index_of
from emu.ebpf.maps.slab import Slab
from emu.ebpf.maps.slots import Slots
from emu.ebpf.runtime.errno import EINVAL, ENOENT
from emu.ebpf.runtime.memory import Bytes, Memory

_BPF_SOCK_BYTES = 80


class DeviceMap(Slots):
    """A value starts with an ifindex."""

    def update(self, key: Bytes, value: Bytes, flags: int) -> int:
        if index_of(value[:4]) or not self.has_slot(key):
            return super().update(key, value, flags)
        if "hash" in self.kind.name:
            return -EINVAL
        self.delete(key)  # no device, or no queue, empties the slot
        return 0


class CpuMap(DeviceMap):
    """A value starts with the size of that CPU's queue."""


class XskMap(Slots):
    """A value is the queue that the socket is bound to, which is what a program can read of it."""


class CgroupArray(Slots):
    """A value is a cgroup's id."""


class SocketMap(Slots):
    """A value is a socket's number. A program's lookup gives a `struct bpf_sock`."""

    def __init__(self, memory: Memory, sockets: Sockets, definition: Definition) -> None:
        super().__init__(memory, definition)
        self._sockets = sockets

    def update(self, key: Bytes, value: Bytes, flags: int) -> int:
        self._sockets.address_of(index_of(value))  # so that no other socket gets this number
        return super().update(key, value, flags)

    def lookup(self, key: Bytes) -> int:
        value = self.value(key)
        return 0 if value is None else self._sockets.address_of(index_of(value))

    def update_from(self, key: Bytes, pointer: int, flags: int) -> int:
        """A program stores the socket that it points to."""
        self._memory.read(pointer, 1)
        value = self._sockets.number_of(pointer).to_bytes(8, "little")[: self.value_size]
        return self.update(key, value, flags)

    def delete(self, key: Bytes) -> int:
        refusal = super().delete(key)
        return -EINVAL if refusal == -ENOENT and self.kind.name == "sockmap" else refusal


class Sockets:
    """The sockets in a kernel's maps. One that only the user has named has blank fields."""

    def __init__(self, memory: Memory) -> None:
        self._blank = Slab(memory, "a socket", _BPF_SOCK_BYTES, writable=False)
        self._addresses: dict[int, int] = {}
        self._numbers: dict[int, int] = {}

    def address_of(self, number: int) -> int:
        if number not in self._addresses:
            self._pair(number, self._blank.take())
        return self._addresses[number]

    def number_of(self, address: int) -> int:
        if address not in self._numbers:
            unused = (n for n in count(len(self._numbers) + 1) if n not in self._addresses)
            self._pair(next(unused), address)
        return self._numbers[address]

    def _pair(self, number: int, address: int) -> None:
        self._addresses[number], self._numbers[address] = address, number
