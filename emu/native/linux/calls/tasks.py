"""What a thread and its process are called and belong to, and how they are run."""

import errno
from typing import NamedTuple, NoReturn

from emu.native.engine.hooks.layout import MAX_ADDRESS, PAGE
from emu.native.linux.calls.base import inside
from emu.native.linux.state.entropy import Entropy
from emu.native.linux.state.errors import Unmodelled, failure, require
from emu.native.linux.state.host import host_call
from emu.native.linux.state.lifecycle import DEATH_SIGNAL, TAKES_ORPHANS
from emu.native.linux.state.outside import Outside
from emu.native.linux.state.signals import LAST
from emu.native.linux.state.table import Table
from emu.native.linux.state.tasks import Process, Thread
from emu.native.linux.state.user import UserMemory

_SET_BASE = {0x1001: "gs_base", 0x1002: "fs_base"}
_GET_BASE = {0x1003: "fs_base", 0x1004: "gs_base"}
_ABSENT_FEATURES = (*range(0x1021, 0x1026), *range(0x3001, 0x3005), *range(0x5001, 0x5006))
_SET_NAME, _GET_NAME, _READ_CAPABILITY, _NAME_MEMORY = 15, 16, 23, 0x53564D41
_GIVEN_IN_MEMORY = (DEATH_SIGNAL, TAKES_ORPHANS)  # by the next option after each
# Options of prctl that change nothing here: by the one that reads it, what sets it and its default.
_SETTINGS = {3: (4, 1), 7: (8, 0), 30: (29, 50_000), 39: (38, 0), 42: (41, 0), -1: (0x59616D61, 0)}
_KEY_BYTES = 16  # malloc draws fewer than this, for its own checks
_LARGEST_DRAW = (1 << 25) - 1
_BARRIERS, _QUERY = 0x7F, 0xFFFFFFFF


class TaskCalls(NamedTuple):
    user: UserMemory
    thread: Thread
    process: Process
    table: Table
    entropy: Entropy
    notes: list[str]
    world: Outside

    @inside()
    def getpid(self) -> int:
        return self.process.id

    @inside()
    def gettid(self) -> int:
        return self.thread.id

    @inside()
    def getppid(self) -> int:
        return self.process.parent_id

    def _named(self, id: int) -> Process | None:
        thread = self.table.threads.get(id or self.thread.id)
        return thread.process if thread else self.table.processes.get(id)

    def _ask_host(self, name: str, *numbers: int) -> int:
        def answer() -> int:
            try:
                return host_call(name, *numbers)
            except OSError as error:
                return -(error.errno or errno.EIO)

        return int(self.world.ask(name, answer, int))

    @inside("getpgrp")
    def getpgid(self, id: int = 0) -> int:
        return process.group if (process := self._named(id)) else self._ask_host("getpgid", id)

    @inside()
    def getsid(self, id: int) -> int:
        return process.session if (process := self._named(id)) else self._ask_host("getsid", id)

    @inside()
    def setpgid(self, id: int, group: int) -> None:
        require(group >= 0)
        own, process = self.process, self._named(id)
        if process is None or own not in (process, process.parent):
            raise failure(errno.ESRCH)
        require(process is own or not process.has_run_exec, errno.EACCES)
        group = group or process.id
        exists = group in (process.id, self.table.identity.process_group) or any(
            other.session == own.session for other in self.table.group(group)
        )
        require(exists and own.session == process.session != process.id, errno.EPERM)
        process.group = group

    @inside()
    def setsid(self) -> int:
        process = self.process
        require(not self.table.group(process.id), errno.EPERM)
        process.group = process.session = process.id
        return process.id

    @inside()
    def sched_yield(self) -> None:
        self.thread.yields = True

    @inside()
    def membarrier(self, command: int, flags: int, cpu: int) -> int:
        """One thread runs at a time, so each barrier holds already."""
        require(not flags & 0xFFFFFFFF and command.bit_count() <= 1 and not command & ~_BARRIERS)
        return 0 if command else _BARRIERS

    @inside()
    def rseq(self, *ignored: int) -> NoReturn:
        """Every program asks, and carries on as it would on a kernel without it."""
        raise failure(errno.ENOSYS)

    @inside()
    def pkey_alloc(self, *ignored: int) -> NoReturn:
        """As on a processor with no protection keys."""
        raise failure(errno.ENOSPC)

    @inside()
    def sched_getaffinity(self, target: int, size: int, address: int) -> int:
        require(size & 0xFFFFFFFF and not size % 8)
        self.user.pack(address, "Q", 1)
        return 8

    @inside()
    def sched_setaffinity(self, target: int, size: int, address: int) -> None:
        require(size and self.user.word(address, "B") & 1)

    @inside()
    def getcpu(self, *addresses: int) -> None:
        for address in filter(None, addresses):
            self.user.pack(address, "I", 0)

    @inside()
    def personality(self, persona: int) -> int:
        """Addresses are never randomised, whatever it says."""
        previous = self.process.options.get(_QUERY, 0)
        if persona & _QUERY != _QUERY:
            self.process.options[_QUERY] = persona & _QUERY
        return previous

    @inside()
    def arch_prctl(self, request: int, address: int) -> None:
        cpu = self.thread.space.processor.cpu
        if request in _SET_BASE:
            require(address < MAX_ADDRESS - PAGE, errno.EPERM)
            cpu.set(_SET_BASE[request], address)
        elif request in _GET_BASE:
            self.user.pack(address, "Q", cpu.get(_GET_BASE[request]))
        else:
            require(request not in _ABSENT_FEATURES)
            raise Unmodelled(f"arch_prctl request {request:#x}")

    @inside()
    def prctl(self, option: int, argument: int, *ignored: int) -> int:
        options = self.process.options
        if option == _SET_NAME:
            self.thread.name = self.user.memory.read_string(argument, 15)
        elif option == _GET_NAME:
            self.user.pack(argument, "16s", self.thread.name)
        elif option == _READ_CAPABILITY:
            return self._ask_host("prctl", option, argument, 0, 0, 0)
        elif option - 1 in _GIVEN_IN_MEMORY:
            self.user.pack(argument, "i", options.get(option - 1, 0))
        elif option in _GIVEN_IN_MEMORY or any(
            option == setter for setter, _ in _SETTINGS.values()
        ):
            require(option != DEATH_SIGNAL or argument <= LAST)
            options[option] = bool(argument) if option == TAKES_ORPHANS else argument
        elif option > 0 and option in _SETTINGS:
            return options.get(*_SETTINGS[option])
        else:
            require(option != _NAME_MEMORY)  # as on kernels that are built without it
            raise Unmodelled(f"prctl option {option}")
        return 0

    @inside()
    def getrandom(self, address: int, size: int, flags: int) -> int:
        require(flags & 0xFFFFFFFF < 6)
        room = self.user.room([(address, min(size, _LARGEST_DRAW))])
        require(room or not size, errno.EFAULT)
        self.user.put(address, self.entropy.draw(room))
        seed = self.entropy.seed
        note = f"getrandom gave bytes from seed {seed}, which are no secret; see --seed"
        if seed is not None and size >= _KEY_BYTES and note not in self.notes:
            self.notes.append(note)
        return room
