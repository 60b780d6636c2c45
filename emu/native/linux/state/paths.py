"""Turning the guest's paths into the host's.

To the host, `/proc/self` is emu. So every path is walked here one name at a time, links
included, and the host is only ever given the result.
"""

import errno
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import NamedTuple, Protocol

from emu.native.engine.memory import BadAddress
from emu.native.linux.state.descriptors import Descriptors
from emu.native.linux.state.errors import failure, require
from emu.native.linux.state.host import HostFile

CURRENT_FOLDER = -100  # AT_FDCWD
NO_FOLLOW, EMPTY_PATH = 0x100, 0x1000  # flags of the calls that end in "at"
MAX_LINKS = 40

# What any process's folder in /proc may show. The rest leads to memory or descriptors.
_PUBLIC = frozenset(
    b"stat status statm cmdline comm cgroup limits mounts mountinfo net task".split()
)
_ONE_CPU = frozenset(
    b"/sys/devices/system/cpu/" + name for name in (b"online", b"possible", b"present")
)
_PROCESS_FOLDER = rb"(.*?)/(\d+)(/task/\d+)?"
_HOST_MEMORY = frozenset((b"/dev/mem", b"/dev/kmem", b"/proc/kcore"))


class Found(NamedTuple):
    path: bytes  # with no link in it, but perhaps the last name
    host: bytes  # what to give the host
    follows: bool = False  # whether the host must follow `host`, which is one of /dev/fd
    link: bytes | None = None  # where it points, if it is a link that was not followed
    contents: bytes | None = None  # if the guest has its own version


Path = bytes | None


class Subject(NamedTuple):
    """What a call is about, as the host's calls that end in "at" take it."""

    folder: int
    path: bytes
    flags: int


class OwnFiles(Protocol):
    """What /proc/self shows."""

    @property
    def executable(self) -> bytes: ...
    @property
    def ids(self) -> list[int]:
        """The process's, and then each thread's."""

    def contents(self, name: bytes) -> bytes | None: ...
    def paths_of(self, id: int) -> "Paths | None":
        """Those of the guest's process that has the thread, or that id."""


class Folders:
    """Where a process is. What it has not changed is emu's own, and is looked up when needed."""

    def __init__(self, sysroot: bytes) -> None:
        self.sysroot = sysroot.rstrip(b"/")
        self.users = 1  # processes that share it

    @cached_property
    def current(self) -> HostFile:
        return HostFile(os.open(".", os.O_PATH))

    @cached_property
    def mask(self) -> int:
        mask = os.umask(0o077)
        os.umask(mask)
        return mask

    def forked(self) -> "Folders":
        child = Folders(self.sysroot)
        vars(child).update(vars(self), users=1)
        return child

    def release(self) -> None:
        self.users -= 1
        if self.users <= 0:
            vars(self).pop("current", None)

    @contextmanager
    def creating(self) -> Iterator[None]:
        """The guest's umask holds inside this block alone."""
        own = os.umask(self.mask)
        try:
            yield
        finally:
            os.umask(own)

    @contextmanager
    def entered(self) -> Iterator[None]:
        """So does its folder, for the name of a socket, which the host keeps as it is given."""
        own = HostFile(os.open(".", os.O_PATH))
        os.fchdir(self.current.number)
        try:
            yield
        finally:
            os.fchdir(own.number)


class Paths:
    def __init__(self, descriptors: Descriptors, folders: Folders, own: OwnFiles) -> None:
        self._descriptors, self.folders, self._own_files = descriptors, folders, own

    def find(self, path: bytes | None, folder: int = CURRENT_FOLDER, follow: bool = True) -> Found:
        """An absolute path is looked for in the sysroot first."""
        if path is None:
            raise BadAddress
        if not path:
            raise failure(errno.ENOENT)
        if not path.startswith(b"/"):
            return self._walk(b"", self.folder_path(folder) + b"/" + path, follow)
        if sysroot := self.folders.sysroot:
            with suppress(OSError):
                found = self._walk(sysroot, path, follow)
                if found.path != sysroot and os.path.lexists(found.host):
                    return found
        return self._walk(b"", path, follow)

    def subject(self, folder: int, path: Path, flags: int) -> Subject:
        """It has the other `flags` as they are, for the host to judge."""
        if not path and flags & EMPTY_PATH:
            if folder != CURRENT_FOLDER:
                return Subject(self._descriptors[folder].host, b"", flags)
            path = b"."
        found = self.find(path, folder, follow=not flags & NO_FOLLOW)
        return Subject(CURRENT_FOLDER, found.host, flags)

    def entry(self, path: bytes | None, folder: int = CURRENT_FOLDER) -> bytes:
        """A name to create, remove or rename. Even with a slash after it, it is not followed."""
        name = path and (path.rstrip(b"/") or b"/")
        if name and name.rpartition(b"/")[2] == b"..":  # the host has its own error for this
            return self.find(name[:-1], folder).host + b"/.."
        found = self.find(name, folder, follow=False)
        return found.host + b"/" * (name != path)

    def folder_path(self, folder: int = CURRENT_FOLDER) -> bytes:
        """Where it is now, since it may have moved."""
        if folder != CURRENT_FOLDER and (path := self._descriptors[folder].path) != self._on_host(
            path
        ):
            return path
        file = self.folders.current if folder == CURRENT_FOLDER else self._descriptors[folder].file
        require(stat.S_ISDIR(file.status.st_mode), errno.ENOTDIR)
        return os.readlink(file.path)

    def made_up_names(self, path: bytes) -> list[bytes] | None:
        """Of the `fd` or `task` folder of one of the guest's processes."""
        found = re.fullmatch(_PROCESS_FOLDER + rb"/(fd|task)", path)
        if not (found and _is_proc(found[1]) and (owner := self._owner(found[1], found[2]))):
            return None
        numbers = sorted(owner._descriptors) if found[4] == b"fd" else owner._own_files.ids[1:]
        return [b".", b"..", *(b"%d" % number for number in numbers)]

    def _walk(self, root: bytes, path: bytes, follow: bool) -> Found:
        done, names, links = root, path.split(b"/")[::-1], 0
        process_folder, name = b"", b""
        while names:
            name = names.pop()
            if name == b"..":
                os.stat(self._on_host(done) + b"/.")
                done = done if done == root else done.rpartition(b"/")[0]
            if name in (b"", b".", b".."):
                continue
            if not (done + b"/").startswith(process_folder + b"/"):
                process_folder = b""
            here = done + b"/" + name
            if process_folder:
                found = self._in_process_folder(process_folder, here)
            else:
                found = self._outside_process_folders(done, name, is_last=not any(names))
                if name.isdigit() and _is_proc(done):
                    process_folder = here
            if not names and (found.link is None or not follow):
                return found._replace(follows=False)
            if not names and found.follows:
                return Found(found.link or here, found.host, follows=True)
            if found.link is None:
                done = here
                continue
            if (links := links + 1) > MAX_LINKS:
                raise failure(errno.ELOOP)
            names += found.link.split(b"/")[::-1]
            done = root if found.link.startswith(b"/") else done
        return Found(done or b"/", self._on_host(done) + (b"/." if name else b"/"))

    def _owner(self, proc: bytes, id: bytes) -> "Paths | None":
        """Whose folder in /proc it is, if the guest's. Any of emu's own is the asker's."""
        is_emu = os.path.exists(proc + b"/self/task/" + id)
        return self._own_files.paths_of(int(id)) or (self if is_emu else None)

    def _on_host(self, path: bytes) -> bytes:
        """To the host, all the guest's processes and threads are emu."""
        found = re.match(_PROCESS_FOLDER + rb"(?=/|$)", path)
        if not (found and _is_proc(found[1]) and self._owner(found[1], found[2])):
            return path
        own = b"/%d" % os.getpid()
        return found[1] + own + (b"/task" + own if found[3] else b"") + path[found.end() :]

    def _outside_process_folders(self, folder: bytes, name: bytes, is_last: bool) -> Found:
        path = folder + b"/" + name
        if name in (b"self", b"thread-self") and _is_proc(folder):
            id = self._own_files.ids[0]
            return Found(path, path, link=b"%d" % id + b"/task/%d" % id * (name != b"self"))
        return _look_at(path, self._on_host(path) if name.isdigit() else path, is_last)

    def _in_process_folder(self, folder: bytes, path: bytes) -> Found:
        proc, _, id = folder.rpartition(b"/")
        inner = re.sub(rb"^task/\d+/", b"", path[len(folder) + 1 :])
        name, _, rest = inner.partition(b"/")
        if (owner := self._owner(proc, id)) and (own := owner._own(path, name, rest)):
            return own
        require(name in _PUBLIC, errno.EACCES)
        return _look_at(path, self._on_host(path), is_last=False)

    def _own(self, path: bytes, name: bytes, rest: bytes) -> Found | None:
        """The guest's version of something in emu's folder in /proc."""
        host = self._on_host(path)
        match name:
            case b"fd" if rest:
                if not rest.isdigit() or int(rest) not in self._descriptors:
                    raise failure(errno.ENOENT)
                descriptor = self._descriptors[int(rest)]
                return Found(path, descriptor.file.path, follows=True, link=descriptor.path)
            case b"fd":
                return Found(path, host)
            case b"exe":
                return Found(path, host, link=os.path.realpath(self._own_files.executable))
            case b"cwd" | b"root":
                return Found(path, host, link=self.folder_path() if name == b"cwd" else b"/")
            case _ if (contents := self._own_files.contents(name)) is not None:
                return Found(path, host, contents=contents)
        return None


def _is_proc(folder: bytes) -> bool:
    """Whether a proc file system is mounted there."""
    return os.path.islink(folder + b"/thread-self")


def _look_at(path: bytes, host: bytes, is_last: bool) -> Found:
    if path in _HOST_MEMORY:
        raise failure(errno.EACCES)
    try:
        return Found(path, host, link=os.readlink(host))
    except OSError as error:
        if error.errno != errno.EINVAL and not (is_last and error.errno == errno.ENOENT):
            raise
    return Found(path, host, contents=b"0\n" if path in _ONE_CPU else None)
