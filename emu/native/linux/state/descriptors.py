"""A process's table of open files. Each has a host descriptor of its own, so no number that the
guest picks can name one of emu's."""

import errno
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import count

from emu.native.linux.state.errors import failure, require
from emu.native.linux.state.host import HostFile

MAX_DESCRIPTORS = 1 << 20


class Description:
    """What emu adds to the host's open file. Duplicates of a descriptor share one."""

    def __init__(self, path: bytes | None) -> None:
        self.opened_as = path  # with no link in it
        self.is_inherited = False  # so other programs may have it too, and see its flags
        self.hidden_flags = 0  # that emu opened it with, and the guest did not
        self.names: list[bytes] | None = None  # still to be listed, of a folder that emu makes up
        self.signals: int | None = None  # the mask of a signalfd
        self.process: int | None = None  # the id behind a pidfd


class Descriptor:
    def __init__(self, file: HostFile, description: Description, closes_on_exec: bool) -> None:
        self.file, self.host = file, file.number
        self.description, self.closes_on_exec = description, closes_on_exec

    def without_waiting(self) -> AbstractContextManager[None]:
        return nullcontext() if self.description.is_inherited else self.file.without_waiting()

    @property
    def path(self) -> bytes:
        return self.description.opened_as or os.readlink(self.file.path)


class Descriptors(dict[int, Descriptor]):
    def __init__(self, streams: Sequence[int | None] = (), passes_all: bool = False) -> None:
        self.limit = MAX_DESCRIPTORS
        self.users = 1  # processes that share the table
        self.lockers: dict[tuple[int, int], HostFile] = {}  # by each file's identity
        # If emu was started with a stream closed, a file of its own may have that number.
        hosts = [_inherited(n) if stream is None else stream for n, stream in enumerate(streams)]
        others = map(int, os.listdir("/proc/self/fd")) if passes_all else ()
        for number, host in [*enumerate(hosts), *((n, _inherited(n)) for n in others if n > 2)]:
            if host is not None:
                self[self.adopt(os.dup(host), lowest=number)].description.is_inherited = True

    def __missing__(self, number: int) -> Descriptor:
        raise failure(errno.EBADF)

    def adopt(
        self, host: int, closes_on_exec: object = False, path: bytes | None = None, lowest: int = 0
    ) -> int:
        return self.add(Descriptor(HostFile(host), Description(path), bool(closes_on_exec)), lowest)

    def add(self, descriptor: Descriptor, lowest: int = 0) -> int:
        self[number := self.first_free(lowest)] = descriptor
        return number

    def add_pair(self, files: Sequence[HostFile], closes_on_exec: object) -> list[int]:
        self.first_free(self.first_free() + 1)
        return [self.add(Descriptor(f, Description(None), bool(closes_on_exec))) for f in files]

    def locker(self, file: HostFile) -> HostFile:
        """To the host all processes are one, so each takes record locks by a file of its own."""
        if file.identity not in self.lockers:
            may_do_both = os.access(file.path, os.R_OK | os.W_OK, effective_ids=True)
            mode = os.O_RDWR if may_do_both else file.flags & os.O_ACCMODE
            self.lockers[file.identity] = HostFile(os.open(file.path, mode | os.O_NONBLOCK))
        return self.lockers[file.identity]

    def first_free(self, lowest: int = 0) -> int:
        number = next(number for number in count(lowest) if number not in self)
        require(number < self.limit, errno.EMFILE)
        return number

    def duplicate(self, number: int, closes_on_exec: bool) -> Descriptor:
        original = self[number]
        return Descriptor(HostFile(os.dup(original.host)), original.description, closes_on_exec)

    def forked(self) -> "Descriptors":
        child = Descriptors()
        child.limit = self.limit
        for number, descriptor in self.items():
            child[number] = Descriptor(
                descriptor.file, descriptor.description, descriptor.closes_on_exec
            )
        return child

    def close(self, number: int) -> None:
        file = self[number].file
        del self[number]
        if self.lockers:
            self.lockers.pop(file.identity, None)

    def close_for_exec(self) -> None:
        for number in [number for number, held in self.items() if held.closes_on_exec]:
            self.close(number)

    def release(self) -> None:
        self.users -= 1
        if self.users <= 0:
            self.clear()
            self.lockers.clear()


def _inherited(number: int) -> int | None:
    try:
        return number if os.get_inheritable(number) else None
    except OSError:
        return None
