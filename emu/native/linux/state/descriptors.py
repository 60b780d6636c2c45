"""The guest's table of open files. Each has a host descriptor of its own, so no number that the
guest picks can name one of emu's."""

import errno
import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import count

from emu.native.linux.state.errors import failure

MAX_DESCRIPTORS = 1 << 20


class Listing:
    """How far a folder has been read. Duplicates of a descriptor share one."""

    entries: list[tuple[bytes, int, int]] | None = None  # name, inode and kind
    position = 0


class Descriptor:
    def __init__(self, host: int, path: bytes | None, closes_on_exec: bool = False) -> None:
        self.host, self.closes_on_exec = host, closes_on_exec
        self.opened_as = path  # with no link in it
        self.listing = Listing()

    @property
    def host_path(self) -> bytes:
        return b"/dev/fd/%d" % self.host

    @property
    def path(self) -> bytes:
        return self.opened_as or os.path.realpath(self.host_path)


class Descriptors(dict[int, Descriptor]):
    def __init__(self, streams: Sequence[int | None]) -> None:
        # If emu was started with a stream closed, a file of its own may have that number.
        hosts = [_inherited(n) if stream is None else stream for n, stream in enumerate(streams)]
        for number, host in enumerate(hosts):
            if host is not None:
                self[number] = Descriptor(os.dup(host), None)

    def __missing__(self, number: int) -> Descriptor:
        raise failure(errno.EBADF)

    def add(self, descriptor: Descriptor, lowest: int = 0) -> int:
        number = next(number for number in count(lowest) if number not in self)
        self[number] = descriptor
        return number

    def duplicate(self, number: int, closes_on_exec: bool) -> Descriptor:
        original = self[number]
        copy = Descriptor(os.dup(original.host), original.opened_as, closes_on_exec)
        copy.listing = original.listing
        return copy

    def close(self, number: int) -> None:
        host = self[number].host
        del self[number]
        os.close(host)

    def close_all(self) -> None:
        for number in list(self):
            with suppress(OSError):
                self.close(number)


def _inherited(number: int) -> int | None:
    try:
        return number if os.get_inheritable(number) else None
    except OSError:
        return None
