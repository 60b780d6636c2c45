"""Who and where the process is, and what it may use. The guest has emu's own identity."""

import errno
import os
import resource
import struct
from collections.abc import Sequence
from typing import NamedTuple

from emu.native.arch.isa import Isa
from emu.native.linux.calls.base import outside
from emu.native.linux.state.errors import Unmodelled, require
from emu.native.linux.state.host import buffer, host_call, host_structure
from emu.native.linux.state.outside import Outside
from emu.native.linux.state.table import Table
from emu.native.linux.state.tasks import Process
from emu.native.linux.state.user import UserMemory

_LIMIT = struct.Struct("<2Q")
_UNLIMITED = (1 << 64) - 1
_NICENESS = -1  # kept among the limits, since children inherit it too


def _keep(wanted: Sequence[int], own: Sequence[int], name: str) -> None:
    """A process cannot change who it is, since that is who emu is."""
    if any(id not in (-1, current) for id, current in zip(wanted, own, strict=False)):
        require(not os.geteuid(), errno.EPERM)
        raise Unmodelled(f"a change of {name}", errno.EPERM)


class IdentityCalls(NamedTuple):
    user: UserMemory
    process: Process
    table: Table
    world: Outside
    isa: Isa

    @outside()
    def getuid(self) -> int:
        return os.getuid()

    @outside("setfsuid")
    def geteuid(self, *ignored: int) -> int:
        return os.geteuid()

    @outside()
    def getgid(self) -> int:
        return os.getgid()

    @outside("setfsgid")
    def getegid(self, *ignored: int) -> int:
        return os.getegid()

    @outside()
    def getresuid(self, *addresses: int) -> None:
        for address, user in zip(addresses, os.getresuid(), strict=True):
            self.user.pack(address, "I", user)

    @outside()
    def getresgid(self, *addresses: int) -> None:
        for address, group in zip(addresses, os.getresgid(), strict=True):
            self.user.pack(address, "I", group)

    @outside("setuid", "setreuid")
    def setresuid(self, *users: int) -> None:
        _keep(users, os.getresuid(), "user")

    @outside("setgid", "setregid")
    def setresgid(self, *groups: int) -> None:
        _keep(groups, os.getresgid(), "group")

    @outside()
    def getgroups(self, room: int, address: int) -> int:
        groups = os.getgroups()
        if room:
            require(room >= len(groups))
            self.user.pack(address, f"{len(groups)}I", *groups)
        return len(groups)

    @outside()
    def capget(self, header: int, address: int) -> None:
        version, sets = buffer(self.user.memory.read(header, 4), 8), buffer(24)
        try:
            host_call("capget", version, sets if address else None)
        finally:
            self.user.put(header, version.raw[:4])
        is_first_version = version.raw[:4] == struct.pack("<I", 0x19980330)
        self.user.put(address, sets.raw[: 12 if is_first_version else 24] if address else b"")

    @outside()
    def uname(self, address: int) -> None:
        names = host_structure("uname", 390)
        self.user.put(address, names[:260] + self.isa.machine_name.ljust(65, b"\0") + names[325:])

    @outside()
    def sysinfo(self, address: int) -> None:
        self.user.put(address, host_structure("sysinfo", 112))

    @outside()
    def getpriority(self, which: int, who: int) -> int:
        require(0 <= which <= os.PRIO_USER)
        return 20 - self.process.limits.get(_NICENESS, (os.nice(0), 0))[0]

    @outside()
    def setpriority(self, which: int, who: int, niceness: int) -> None:
        niceness = min(max(niceness, -20), 19)
        require(niceness >= 20 - self.getpriority(which, who) or not os.geteuid(), errno.EACCES)
        self.process.limits[_NICENESS] = niceness, 0

    @outside()
    def sched_getscheduler(self, id: int) -> int:
        return os.SCHED_OTHER

    @outside()
    def sched_getparam(self, id: int, address: int) -> None:
        self.user.pack(address, "i", 0)

    @outside()
    def sched_setscheduler(self, id: int, policy: int, address: int) -> None:
        require(policy in (os.SCHED_OTHER, os.SCHED_BATCH, os.SCHED_IDLE), errno.EPERM)
        self.sched_setparam(id, address)

    @outside()
    def sched_setparam(self, id: int, address: int) -> None:
        require(address and not self.user.word(address, "i"))

    @outside()
    def sched_get_priority_max(self, policy: int) -> int:
        return os.sched_get_priority_max(policy)

    @outside()
    def sched_get_priority_min(self, policy: int) -> int:
        return os.sched_get_priority_min(policy)

    @outside()
    def prlimit64(self, id: int, which: int, new: int, old: int) -> None:
        """Those on descriptors, files' sizes and the stack bind the guest; no others do."""
        require(process := self.table.processes.get(id or self.process.id), errno.EPERM)
        assert process
        previous = _LIMIT.unpack(host_structure("prlimit64", _LIMIT.size, 0, which, None))
        if which == resource.RLIMIT_STACK:
            previous = process.stack_bytes, _UNLIMITED
        previous = process.limits.get(which, previous) if which >= 0 else previous
        if new:
            soft, hard = _LIMIT.unpack(self.user.memory.read(new, _LIMIT.size))
            require(soft <= hard)
            require(hard <= previous[1] or not os.geteuid(), errno.EPERM)
            process.limits[which] = soft, hard
            if which == resource.RLIMIT_NOFILE:
                process.descriptors.limit = soft
            elif which == resource.RLIMIT_STACK:
                self.world.cause("stack", process.id, soft)
        if old:
            self.user.put(old, _LIMIT.pack(*previous))

    @outside()
    def getrlimit(self, which: int, address: int) -> None:
        require(address, errno.EFAULT)
        self.prlimit64(0, which, 0, address)

    @outside()
    def setrlimit(self, which: int, address: int) -> None:
        require(address, errno.EFAULT)
        self.prlimit64(0, which, address, 0)
