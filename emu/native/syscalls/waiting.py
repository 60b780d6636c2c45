"""Waiting on descriptors: poll and select."""

from __future__ import annotations

import errno
import select
from collections.abc import Sequence
from typing import TYPE_CHECKING

from emu.native.syscalls.base import failure, outside, pack, unpack
from emu.native.syscalls.descriptors import MAX_DESCRIPTORS

if TYPE_CHECKING:
    from emu.native.process import Process

_READABLE, _WRITABLE, _URGENT = 0x19, 0xC, 0x2  # poll's events for select's three sets
_INVALID = 0x20


def _wait(process: Process, wanted: Sequence[tuple[int, int]], seconds: float | None) -> list[int]:
    """The events that each descriptor has, of those that are `wanted` of it."""
    descriptors, poller, masks = process.descriptors, select.poll(), dict[int, int]()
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


def _timeout(process: Process, address: int, unit: float) -> float | None:
    if not address:
        return None
    seconds, fraction = unpack(process, "2q", address)
    if seconds < 0 or fraction < 0:
        raise failure(errno.EINVAL)
    return float(seconds + fraction * unit)


def _poll(process: Process, address: int, count: int, seconds: float | None) -> int:
    if count > MAX_DESCRIPTORS:
        raise failure(errno.EINVAL)
    wanted = [unpack(process, "iH", address + 8 * n) for n in range(count)]
    found = _wait(process, wanted, seconds)
    for n, events in enumerate(found):
        pack(process, address + 8 * n + 6, "H", events)
    return sum(map(bool, found))


@outside()
def poll(process: Process, address: int, count: int, milliseconds: int) -> int:
    return _poll(process, address, count, None if milliseconds < 0 else milliseconds / 1000)


@outside()
def ppoll(process: Process, address: int, count: int, timeout: int, mask: int, size: int) -> int:
    return _poll(process, address, count, _timeout(process, timeout, 1e-9))


def _select(process: Process, count: int, sets: Sequence[int], seconds: float | None) -> int:
    if not 0 <= count <= MAX_DESCRIPTORS:
        raise failure(errno.EINVAL)
    size, wanted, owners = (count + 63) // 64 * 8, [], []
    for address, events in zip(sets, (_READABLE, _WRITABLE, _URGENT), strict=True):
        bits = process.memory.read(address, size) if address else bytes(size)
        for number in range(count):
            if bits[number >> 3] >> (number & 7) & 1 and process.descriptors[number]:
                wanted.append((number, events))
                owners.append(address)
    ready = dict.fromkeys(filter(None, sets), 0)
    for address, (number, events), found in zip(
        owners, wanted, _wait(process, wanted, seconds), strict=True
    ):
        ready[address] |= bool(found & events) << number
    for address, numbers in ready.items():
        process.put(address, numbers.to_bytes(size, "little"))
    return sum(numbers.bit_count() for numbers in ready.values())


@outside()
def select_(process: Process, count: int, *rest: int) -> int:
    return _select(process, count, rest[:3], _timeout(process, rest[3], 1e-6))


@outside()
def pselect6(process: Process, count: int, *rest: int) -> int:
    return _select(process, count, rest[:3], _timeout(process, rest[3], 1e-9))
