"""The commands that find an object or ask about it: ids, info and pins."""

import os
import struct

from emu.ebpf.maps.flags import RDONLY, WRONLY
from emu.ebpf.runtime.errno import E2BIG, EACCES, EEXIST, ENOENT, EPERM
from emu.ebpf.syscall.client import Client, Refusal, Struct, require
from emu.ebpf.syscall.objects import Held, Objects
from emu.ebpf.syscall.seccomp import PIN_ROOT
from emu.loaders.bpf.specs import PAGE

_BY_ID = Struct("I:id,next_id,flags")
_INFO = Struct("I:fd,size Q:info")
_PIN = Struct("Q:path I:fd,flags i:folder")
_FROM_FOLDER = 1 << 14
_STATFS = struct.pack("=8q7q", 0xCAFE4A11, PAGE, 0, 0, 0, 0, 0, 0, 255, PAGE, 0x20, 0, 0, 0, 0)
_NO_FILES = (
    f"this machine allows no private {PIN_ROOT}, so pins can be made and opened, but are no files"
)


class Naming:
    def __init__(self, client: Client, objects: Objects, device: int | None) -> None:
        self._client, self._objects, self._device = client, objects, device
        self.notes: set[str] = set()

    def next_id(self, kind: str) -> int:
        given = self._client.arguments(_BY_ID)
        require(given.id < 0x7FFFFFFF and not given.flags)
        self._objects.sweep()
        found = next((n for n in self._objects.by_id[kind] if n > given.id), 0)
        require(found, ENOENT)
        self._client.reply(_BY_ID, "next_id", found)
        return 0

    def open_by_id(self, kind: str) -> int:
        given, known = self._client.arguments(_BY_ID), self._objects.by_id[kind]
        if given.id in known and not known[given.id].is_open():
            self._objects.sweep()
        require(given.id in known, ENOENT)
        return self._objects.open(known[given.id], given.flags)

    def info(self) -> int:
        client, given = self._client, self._client.arguments(_INFO)
        held = self._objects.at(given.fd, Held)
        require(given.size <= PAGE, E2BIG)
        asked, layout = client.read(given.info, given.size), held.info_layout
        require(not any(asked[layout.size :]), E2BIG)
        answer = layout.pack(**held.info(client, layout.read(asked)))[: given.size]
        client.write(given.info, answer)
        client.reply(_INFO, "size", len(answer))
        return 0

    def pin(self) -> int:
        given = self._client.arguments(_PIN)
        require(not given.flags & ~_FROM_FOLDER and (given.flags or not given.folder))
        held = self._objects.at(given.fd, Held)
        path = self._client.path(given.path, given.folder if given.flags else None)
        folder, name = os.path.split(path)
        if self._device is None:
            key = os.path.realpath(path)
            require(key.startswith(f"{PIN_ROOT}/") and "." not in name, EPERM)
            require(key not in self._objects.pins, EEXIST)
            self._objects.pins[key] = held, None
            self.notes.add(_NO_FILES)
            return 0
        parent = os.open(folder, os.O_PATH | os.O_DIRECTORY)
        try:
            require(not os.path.lexists(path), EEXIST)
            require(os.fstat(parent).st_dev == self._device and "." not in name, EPERM)
            file = os.open(name, os.O_CREAT | os.O_EXCL | os.O_RDONLY, 0o600, dir_fd=parent)
        finally:
            os.close(parent)
        self._objects.pins[os.fstat(file).st_ino] = held, file
        return 0

    def open_pin(self) -> int:
        given = self._client.arguments(_PIN)
        require(not given.fd and not given.flags & ~(RDONLY | WRONLY | _FROM_FOLDER))
        path = self._client.path(given.path, given.folder if given.flags & _FROM_FOLDER else None)
        if self._device is None:
            pin = self._objects.pins.get(os.path.realpath(path))
        else:
            status = os.stat(path)
            pin = self._objects.pins.get(status.st_ino) if status.st_dev == self._device else None
        if pin is None:
            raise Refusal(ENOENT if self._device is None else EACCES)
        return self._objects.open(pin[0], given.flags & ~_FROM_FOLDER)

    def statfs(self, path: str, result: int) -> int | None:
        """Libraries pin only where this tells them of a BPF file system."""
        if self._device is None:
            is_ours = f"{os.path.realpath(path)}/".startswith(f"{PIN_ROOT}/")
        else:
            is_ours = os.path.exists(path) and os.stat(path).st_dev == self._device
        if not is_ours:
            return None
        self._client.write(result, _STATFS)
        return 0
