"""Waiting on descriptors: poll and select."""

import errno
import select
from collections.abc import Sequence
from typing import NamedTuple

from emu.native.linux.calls.base import outside
from emu.native.linux.state.descriptors import MAX_DESCRIPTORS, Descriptors
from emu.native.linux.state.errors import failure
from emu.native.linux.state.user import UserMemory

_READABLE, _WRITABLE, _URGENT = 0x19, 0xC, 0x2  # poll's events for select's three sets
_INVALID = 0x20


class WaitingCalls(NamedTuple):
    user: UserMemory
    descriptors: Descriptors

    def _wait(self, wanted: Sequence[tuple[int, int]], seconds: float | None) -> list[int]:
        """The events that each descriptor has, of those that are `wanted` of it."""
        descriptors, poller, masks = self.descriptors, select.poll(), dict[int, int]()
        for number, events in wanted:
            if number in descriptors:
                masks[number] = masks.get(number, 0) | events
                poller.register(descriptors[number].host, masks[number])
            elif number >= 0:
                seconds = 0
        ready = dict(poller.poll(None if seconds is None else 1000 * seconds))
        return [
            ready.get(descriptors[number].host, 0) & (events | select.POLLERR | select.POLLHUP)
            if number in descriptors
            else _INVALID * (number >= 0)
            for number, events in wanted
        ]

    def _timeout(self, address: int, unit: float) -> float | None:
        if not address:
            return None
        seconds, fraction = self.user.unpack("2q", address)
        if seconds < 0 or fraction < 0:
            raise failure(errno.EINVAL)
        return float(seconds + fraction * unit)

    def _poll(self, address: int, count: int, seconds: float | None) -> int:
        if count > MAX_DESCRIPTORS:
            raise failure(errno.EINVAL)
        wanted = [self.user.unpack("iH", address + 8 * n) for n in range(count)]
        found = self._wait(wanted, seconds)
        for n, events in enumerate(found):
            self.user.pack(address + 8 * n + 6, "H", events)
        return sum(map(bool, found))

    @outside()
    def poll(self, address: int, count: int, milliseconds: int) -> int:
        return self._poll(address, count, None if milliseconds < 0 else milliseconds / 1000)

    @outside()
    def ppoll(self, address: int, count: int, timeout: int, mask: int, size: int) -> int:
        return self._poll(address, count, self._timeout(timeout, 1e-9))

    def _select(self, count: int, sets: Sequence[int], seconds: float | None) -> int:
        if not 0 <= count <= MAX_DESCRIPTORS:
            raise failure(errno.EINVAL)
        size, wanted, owners = (count + 63) // 64 * 8, [], []
        for address, events in zip(sets, (_READABLE, _WRITABLE, _URGENT), strict=True):
            bits = self.user.memory.read(address, size) if address else bytes(size)
            for number in range(count):
                if bits[number >> 3] >> (number & 7) & 1 and self.descriptors[number]:
                    wanted.append((number, events))
                    owners.append(address)
        ready = dict.fromkeys(filter(None, sets), 0)
        for address, (number, events), found in zip(
            owners, wanted, self._wait(wanted, seconds), strict=True
        ):
            ready[address] |= bool(found & events) << number
        for address, numbers in ready.items():
            self.user.put(address, numbers.to_bytes(size, "little"))
        return sum(numbers.bit_count() for numbers in ready.values())

    @outside()
    def select_(self, count: int, *rest: int) -> int:
        return self._select(count, rest[:3], self._timeout(rest[3], 1e-6))

    @outside()
    def pselect6(self, count: int, *rest: int) -> int:
        return self._select(count, rest[:3], self._timeout(rest[3], 1e-9))
