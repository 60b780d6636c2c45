"""Keeping the copy of a shared mapping in step with its file, as far as the guest can tell."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from emu.native.engine.hooks.layout import PAGE
from emu.native.linux.state.user import UserMemory


class _Mapping(NamedTuple):
    start: int
    host: int
    file: tuple[int, int]  # its device and inode
    offset: int
    clean: bytearray  # the mapping when it last agreed with the file


class SharedMappings:
    """A replay has none: its files are gone, and what they gave is in the trace."""

    def __init__(self, user: UserMemory) -> None:
        self._user, self._memory = user, user.memory
        self._mappings: list[_Mapping] = []

    def add(self, start: int, size: int, host: int, offset: int) -> None:
        clean = bytearray(self._memory.bytes[start : start + size])
        self._mappings.append(_Mapping(start, os.dup(host), _identity(host), offset, clean))

    def remove(self, start: int, end: int) -> None:
        for mapping in list(self._mappings):
            low, high = start - mapping.start, end - mapping.start
            if low < len(mapping.clean) and high > 0:
                self._write_back(mapping, 0, len(mapping.clean))
                self._mappings.remove(mapping)
                for at, size in ((0, low), (high, len(mapping.clean) - high)):
                    if size > 0:
                        self.add(mapping.start + at, size, mapping.host, mapping.offset + at)
                os.close(mapping.host)

    def flush(self) -> None:
        for mapping in self._mappings:
            self._write_back(mapping, 0, len(mapping.clean))

    def close(self) -> None:
        self.remove(0, 1 << 64)

    @contextmanager
    def around(self, host: int, offset: int | None, size: int) -> Iterator[None]:
        """A read or write sees what mappings have changed, and they see what it changes."""
        overlaps = []
        for mapping in self._mappings:
            if mapping.file == _identity(host):
                at = _position(host, offset) - mapping.offset
                low, high = max(at, 0), min(at + size, len(mapping.clean))
                if low < high:
                    self._write_back(mapping, low, high)
                    overlaps.append((mapping, low, high))
        yield
        for mapping, low, high in overlaps:
            data = os.pread(mapping.host, high - low, mapping.offset + low)
            mapping.clean[low : low + len(data)] = data
            self._memory.fill(mapping.start + low, data)
            self._user.written.append((mapping.start + low, len(data)))

    def _write_back(self, mapping: _Mapping, low: int, high: int) -> None:
        if not fcntl.fcntl(mapping.host, fcntl.F_GETFL) & os.O_RDWR:
            return
        high = min(high, os.fstat(mapping.host).st_size - mapping.offset)
        for at in range(low, high, PAGE):
            end = min(at + PAGE, high)
            data = self._memory.bytes[mapping.start + at : mapping.start + end]
            if data != mapping.clean[at:end]:
                os.pwrite(mapping.host, data, mapping.offset + at)
                mapping.clean[at:end] = data


def _identity(host: int) -> tuple[int, int]:
    status = os.fstat(host)
    return status.st_dev, status.st_ino


def _position(host: int, offset: int | None) -> int:
    if fcntl.fcntl(host, fcntl.F_GETFL) & (os.O_APPEND | os.O_WRONLY) == os.O_APPEND | os.O_WRONLY:
        return os.fstat(host).st_size
    return os.lseek(host, 0, os.SEEK_CUR) if offset is None else offset
