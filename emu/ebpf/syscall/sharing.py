"""The memory that clients map: arrays and ring buffers."""

import fcntl
import mmap
import os
import struct

from emu.ebpf.api import steps
from emu.ebpf.api.steps import Do
from emu.ebpf.maps.array import Array
from emu.ebpf.maps.base import ANY
from emu.ebpf.maps.buffers import RingBuffer, UserRingBuffer, record_bytes
from emu.ebpf.syscall.steps import Consume
from emu.loaders.bpf.specs import PAGE

_BUSY, _DISCARDED = 1 << 31, 1 << 30
_CONSUMER, _PRODUCER, _DATA = 0, PAGE // 8, 2 * PAGE
_NO_NEW_WRITERS = 0x10  # F_SEAL_FUTURE_WRITE


class Shared:
    """`take` comes before the kernel looks at the map, and `give` after it may have changed it."""

    def __init__(self, file: int, size: int, do: Do) -> None:
        os.ftruncate(file, size := size + -size % PAGE)
        fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW)
        self._file, self._pages, self._do = file, mmap.mmap(file, size), do

    def take(self) -> None:
        raise NotImplementedError

    def give(self) -> None:
        raise NotImplementedError

    def freeze(self) -> None:
        fcntl.fcntl(self._file, fcntl.F_ADD_SEALS, _NO_NEW_WRITERS)


class SharedArray(Shared):
    """Programs work in the very pages. A trace gets the values that clients have changed."""

    def __init__(self, file: int, array: Array, do: Do, is_recorded: bool) -> None:
        self._array, self._stride = array, array.value_size + 7 & -8
        super().__init__(file, self._stride * array.max_entries, do)
        array.move_to(memoryview(self._pages))
        self._known = self._pages[:] if is_recorded else None

    def take(self) -> None:
        if (known := self._known) is None or (now := self._pages[:]) == known:
            return
        size, stride = self._array.value_size, self._stride
        starts = range(0, stride * self._array.max_entries, stride)
        changed = [at for at in starts if now[at : at + size] != known[at : at + size]]
        keys = b"".join((at // stride).to_bytes(4, "little") for at in changed)
        values = b"".join(now[at : at + size] for at in changed)
        self._do(steps.Update(name=self._array.name, keys=keys, values=values, flags=ANY))
        self._known = now

    def give(self) -> None:
        if self._known is not None:
            self._known = self._pages[:]


class Ring(Shared):
    """Linux maps the data twice in a row. Here there are two copies.

    A file in memory cannot be polled, so `bell` stands in for it.
    """

    def __init__(self, file: int, size: int, do: Do) -> None:
        super().__init__(file, _DATA + 2 * size, do)
        self._words, self._size = memoryview(self._pages).cast("Q"), size
        self.bell, self.is_ringing = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC), False

    def __del__(self) -> None:
        os.close(self.bell)


class OutgoingRing(Ring):
    def __init__(self, file: int, ring: RingBuffer, do: Do) -> None:
        super().__init__(file, ring.max_entries, do)
        self._ring, self._given = ring, 0

    def take(self) -> None:
        if (position := min(self._words[_CONSUMER], self._given)) > self._ring.consumed:
            self._do(Consume(name=self._ring.name, position=position))

    def give(self) -> None:
        if self._given == (end := self._ring.produced):
            return
        for event in sorted(self._ring.take_sent()):
            self._skip_to(event.position)
            self._put(len(event.data), event.data)
        self._skip_to(end)
        self._words[_PRODUCER] = end
        os.eventfd_write(self.bell, 1)
        self.is_ringing = True

    def still_rings(self) -> bool:
        """The reader tells nobody when it has caught up."""
        if self.is_ringing and self._words[_CONSUMER] >= self._given:
            os.eventfd_read(self.bell)
            self.is_ringing = False
        return self.is_ringing

    def _skip_to(self, position: int) -> None:
        if position > self._given:
            self._put(position - self._given - 8 | _DISCARDED, b"")

    def _put(self, header: int, data: bytes) -> None:
        at, size = self._given % self._size, self._size
        record = struct.pack("<II", header, at // PAGE + 3) + data
        head, tail = record[: size - at], record[size - at :]
        for start in (_DATA, _DATA + size):
            self._pages[start + at : start + at + len(head)] = head
            self._pages[start : start + len(tail)] = tail
        self._given += record_bytes(header & ~_DISCARDED)


class IncomingRing(Ring):
    def __init__(self, file: int, ring: UserRingBuffer, do: Do) -> None:
        super().__init__(file, ring.max_entries, do)
        self._ring, self._taken = ring, 0
        self._starts: list[int] = []  # of the samples that no program has read

    def take(self) -> None:
        end = min(self._words[_PRODUCER], self._starts[0] + self._size if self._starts else 1 << 64)
        end, samples = min(end, self._taken + self._size), []
        while self._taken < end:
            at = _DATA + self._taken % self._size
            header = self._words[at // 8] & 0xFFFFFFFF
            size = header & ~_DISCARDED
            if header & _BUSY or self._taken + record_bytes(size) > end:
                break
            if not header & _DISCARDED:
                at = _DATA + (self._taken + 8) % self._size  # as libbpf finds the sample
                samples.append(self._pages[at : at + size])
                self._starts.append(self._taken)
            self._taken += record_bytes(size)
        if samples:
            self._do(steps.Push(name=self._ring.name, values=samples, flags=ANY))

    def give(self) -> None:
        del self._starts[: len(self._starts) - len(self._ring.samples)]
        position = self._starts[0] if self._starts else self._taken
        if position != self._words[_CONSUMER]:
            self._words[_CONSUMER] = position
            os.eventfd_write(self.bell, 1)
