"""The thread that is making a call: its memory, descriptors and arguments."""

import ctypes
import os
import re
import struct
from collections import namedtuple
from typing import Any

from emu.ebpf.runtime.errno import E2BIG, EBADF, EFAULT, EINVAL, ENAMETOOLONG, EOPNOTSUPP, EPERM
from emu.ebpf.syscall.seccomp import checked, libc
from emu.loaders.bpf.specs import PAGE

_SMALL = 1 << 16
_ARGUMENT_BYTES = 168  # of `union bpf_attr`
_GET_DESCRIPTOR = 438  # pidfd_getfd
_SPANS = struct.Struct("4Q")


class Refusal(Exception):
    """The call fails with this error number. The report has the note."""

    def __init__(self, number: int, note: str = "") -> None:
        self.number, self.note = number, note


def require(condition: object, number: int = EINVAL) -> None:
    if not condition:
        raise Refusal(number)


def no_model(what: str) -> Refusal:
    return Refusal(EOPNOTSUPP, f"{what} has no model, and was refused")


class Struct:
    """A struct of <linux/bpf.h>, from fields such as `I:map_fd Q:key,value`, aligned as in C."""

    def __init__(self, fields: str) -> None:
        groups = [group.split(":") for group in fields.split()]
        self._codes = {name: code for code, names in groups for name in names.split(",")}
        self._packing = struct.Struct("".join(self._codes.values()))
        self._row: Any = namedtuple("Row", self._codes)  # type: ignore[misc]
        self.size = self._packing.size

    def offset(self, name: str) -> int:
        upto = [*self._codes.values()][: [*self._codes].index(name) + 1]
        return struct.calcsize("".join(upto)) - struct.calcsize(upto[-1])

    def read(self, data: bytes) -> Any:
        """It may be an older, shorter one, or a longer one that uses nothing new."""
        if len(data) > self.size and data.count(0, self.size) != len(data) - self.size:
            raise Refusal(E2BIG if any(data[_ARGUMENT_BYTES:]) else EINVAL)
        return tuple.__new__(self._row, self._packing.unpack_from(data.ljust(self.size, b"\0")))

    def pack(self, **fields: int | bytes) -> bytes:
        return self._packing.pack(*self.read(b"")._replace(**fields))


class Client:
    """One object serves every call, as `thread`, `call` and the argument's place change."""

    def __init__(self) -> None:
        self.thread = self.call = self.address = self.size = 0
        self._buffer = ctypes.create_string_buffer(_SMALL)
        self._view, self._start = memoryview(self._buffer).cast("B"), ctypes.addressof(self._buffer)
        self._spans = ctypes.create_string_buffer(_SPANS.size)
        self._ours, self._theirs = ctypes.byref(self._spans), ctypes.byref(self._spans, 16)

    def arguments(self, layout: Struct) -> Any:
        if self.size > PAGE:
            raise Refusal(E2BIG)
        return layout.read(self.read(self.address, self.size))

    def reply(self, layout: Struct, name: str, value: int) -> None:
        """Set a 32-bit field of the argument."""
        self.write(self.address + layout.offset(name), value.to_bytes(4, "little"))

    def read(self, address: int, size: int) -> bytes:
        if size > _SMALL:  # in parts, so that a huge size fails where the memory ends
            starts = range(0, size, _SMALL)
            return b"".join([self.read(address + at, min(size - at, _SMALL)) for at in starts])
        _SPANS.pack_into(self._spans, 0, self._start, size, address % (1 << 64), size)
        if libc.process_vm_readv(self.thread, self._ours, 1, self._theirs, 1, None) != size:
            raise Refusal(EFAULT)
        return self._view[:size].tobytes()

    def write(self, address: int, data: bytes) -> None:
        if (size := len(data)) > _SMALL:
            for at in range(0, size, _SMALL):
                self.write(address + at, data[at : at + _SMALL])
            return
        self._view[:size] = data
        _SPANS.pack_into(self._spans, 0, self._start, size, address % (1 << 64), size)
        if libc.process_vm_writev(self.thread, self._ours, 1, self._theirs, 1, None) != size:
            raise Refusal(EFAULT)

    def text(self, address: int) -> bytes:
        found = self.read(address, PAGE - address % PAGE)
        if 0 not in found:
            found += self.read(address + len(found), PAGE)
        require(0 in found[:PAGE], ENAMETOOLONG)
        return found.partition(b"\0")[0]

    def path(self, address: int, folder: int | None = None) -> str:
        """By which emu reaches the file that the client names."""
        name = os.fsdecode(self.text(address))
        start = "root" if name.startswith("/") else "cwd" if folder is None else f"fd/{folder}"
        return f"/proc/{self.thread}/{start}/{name}"

    def link(self, descriptor: int) -> str:
        return f"/proc/{self.thread}/fd/{descriptor}"

    def file_name(self, descriptor: int) -> str:
        try:
            return os.readlink(self.link(descriptor))
        except OSError:
            raise Refusal(EBADF) from None

    def borrow(self, descriptor: int) -> int:
        """A copy of one of its descriptors."""
        process = os.pidfd_open(int(self._status()["Tgid"]))
        try:
            return checked(libc.syscall(_GET_DESCRIPTOR, process, descriptor, 0))
        except PermissionError:
            why = "a ring buffer cannot be polled, as this machine forbids pidfd_getfd"
            raise Refusal(EPERM, f"{why}; in Docker, give --cap-add SYS_PTRACE") from None
        finally:
            os.close(process)

    def has_signal(self) -> bool:
        status = self._status()
        own, shared, blocked = (int(status[name], 16) for name in ("SigPnd", "ShdPnd", "SigBlk"))
        return bool((own | shared * (status["Tgid"] == status["Pid"])) & ~blocked)

    def _status(self) -> dict[str, str]:
        with open(f"/proc/{self.thread}/status", errors="replace") as file:
            return dict(re.findall(r"(?m)^(\w+):\t(\w+)$", file.read()))


def object_name(field: bytes) -> str:
    name = field.partition(b"\0")[0]
    require(re.fullmatch(rb"[\w.]{0,15}", name))
    return name.decode()


def write_log(client: Client, address: int, size: int, text: str) -> None:
    if address and size:
        client.write(address, f"{text}\n".encode(errors="replace")[: size - 1] + b"\0")
