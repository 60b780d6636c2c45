"""Maps of devices, CPUs, sockets and cgroups.

Linux fills these from file descriptors. Here any number stands for the thing itself.
"""

from __future__ import annotations

from emu.ebpf.maps.base import Definition, index_of
from emu.ebpf.maps.entries import Entries
from emu.ebpf.maps.slab import Slab
from emu.ebpf.maps.slots import Slots
from emu.ebpf.runtime.errno import EINVAL, ENOENT
from emu.ebpf.runtime.memory import Bytes, Memory
from emu.jit import Record, compiled, load, store

_BPF_SOCK_BYTES = 80


class RedirectTargets(Slots):
    can_broadcast: bool


class DeviceMap(RedirectTargets):
    """A value starts with an ifindex."""

    can_broadcast = True

    def update(self, key: Bytes, value: Bytes, flags: int) -> int:
        if index_of(value[:4]) or not self.has_slot(key):
            return super().update(key, value, flags)
        if "hash" in self.kind.name:
            return -EINVAL
        self.delete(key)  # no device, or no queue, empties the slot
        return 0


class CpuMap(DeviceMap):
    """A value starts with the size of that CPU's queue."""

    can_broadcast = False


class XskMap(RedirectTargets):
    """A value is the queue that the socket is bound to, which is what a program can read of it."""


class CgroupArray(Slots):
    """A value is a cgroup's id."""


class Sockets(Record):
    """The sockets in a kernel's maps. One that only the user has named has blank fields."""

    _blank: Slab
    _addresses: Entries  # by number
    _numbers: Entries  # by address, in a row's spare bytes

    def __init__(self, memory: Memory) -> None:
        self._blank = Slab(memory, "a socket", _BPF_SOCK_BYTES, writable=False)
        self._addresses, self._numbers = Entries(8), Entries(8, 8)

    @compiled
    def address_of(self, number: int) -> int:
        store(key := memoryview(bytearray(8)), 0, 8, number)
        if not (address := self._addresses.address(key)):
            self._pair(number, address := self._blank.take())
        return address

    @compiled
    def number_of(self, address: int) -> int:
        store(key := memoryview(bytearray(8)), 0, 8, address)
        if not self._numbers.find(key):
            self._number(address)
        return load(self._numbers.find(key), 16, 8)

    def _number(self, address: int) -> None:
        number = self._numbers.size + 1
        while self._addresses.find(number.to_bytes(8, "little")):
            number += 1
        self._pair(number, address)

    def _pair(self, number: int, address: int) -> None:
        self._addresses.add(number.to_bytes(8, "little"), address)
        store(self._numbers.add(address.to_bytes(8, "little"), address), 16, 8, number)


class SocketMap(Slots):
    """A value is a socket's number. A program's lookup gives a `struct bpf_sock`."""

    _sockets: Sockets
    _when_missing: int

    def __init__(self, memory: Memory, sockets: Sockets, definition: Definition) -> None:
        super().__init__(memory, definition)
        self._sockets = sockets
        self._when_missing = -EINVAL if self.kind.name == "sockmap" else -ENOENT

    @compiled
    def socket_in(self, key: Bytes) -> int:
        """Its number, or -1."""
        address = self._entries.address(key) if len(key) == self.key_size else 0
        return index_of(self._memory.backing(address)) if address else -1

    @compiled
    def update(self, key: Bytes, value: Bytes, flags: int) -> int:
        self._sockets.address_of(index_of(value))  # so that no other socket gets this number
        return super().update(key, value, flags)

    @compiled
    def lookup(self, key: Bytes) -> int:
        number = self.socket_in(key)
        return 0 if number < 0 else self._sockets.address_of(number)

    @compiled
    def update_from(self, key: Bytes, pointer: int, flags: int) -> int:
        """A program stores the socket that it points to."""
        self._memory.view(pointer, 1)
        store(value := memoryview(bytearray(8)), 0, 8, self._sockets.number_of(pointer))
        return self.update(key, value[: self.value_size], flags)

    @compiled
    def delete(self, key: Bytes) -> int:
        return super().delete(key) and self._when_missing
