"""A process, and a thread of one."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from emu.errors import Fault
from emu.instrument import threads
from emu.native.engine.stack import Strand
from emu.native.linux.state.blocking import Block
from emu.native.linux.state.descriptors import Descriptors
from emu.native.linux.state.layout import STACK_BYTES
from emu.native.linux.state.paths import Paths
from emu.native.linux.state.signals import CHLD, Actions, AlternateStack, Pending
from emu.native.linux.state.spaces import Space
from emu.native.linux.state.startup import Launch
from emu.native.linux.state.timers import Timers


class Ending(NamedTuple):
    code: int = 0
    signal: int = 0  # that killed it
    fault: Fault | None = None

    @property
    def status(self) -> int:
        """As a shell gives it."""
        return 128 + self.signal if self.signal else self.code


class Process:
    """A replay never uses its descriptors, paths, limits or timers."""

    launch: Launch
    paths: Paths
    shown: threads.Process

    def __init__(self, id: int, parent: Process | None, descriptors: Descriptors) -> None:
        self.id, self.parent, self.descriptors = id, parent, descriptors
        self.parent_id: int = parent.id if parent else 1
        self.group: int = parent.group if parent else id
        self.session: int = parent.session if parent else id
        self.actions: Actions = Actions(parent.actions if parent else {})
        self.limits: dict[int, tuple[int, int]] = dict(parent.limits if parent else {})  # as set
        self.stack_bytes: int = parent.stack_bytes if parent else STACK_BYTES
        self.options: dict[int, int] = {}  # of prctl
        self.threads: list[Thread] = []
        self.children: list[Process] = []
        self.pending, self.timers = Pending(), Timers()
        self.exit_signal = CHLD
        self.ending: Ending | None = None  # once it is bound to end
        self.is_stopped = self.has_run_exec = self.is_traced = False
        self.newly_held: set[int] = set()  # threads that it has attached to, and not waited for
        self.news: int | None = None  # a stop or SIGCONT that its parent has not yet waited for
        self.lender: Thread | None = None  # which waits in vfork
        self.waiters: list[Thread] = []  # for news of its children

    @property
    def has_ended(self) -> bool:
        return self.ending is not None and not self.threads


class Families(dict[str, object]):
    is_constant = True  # to a Snapshot, since each is made again alike


class Thread:
    shown: threads.Thread

    def __init__(self, id: int, process: Process, space: Space, strand: Strand, name: bytes):
        self.id, self.process, self.space, self.strand, self.name = id, process, space, strand, name
        self.families = Families()  # of system calls, made of its parts
        self.call: Callable[[], int | None] | None = None  # goes on with one that is under way
        self.block: Block | None = None  # while it sleeps
        self.was_woken_by_host = self.yields = False
        self.holder: Process | None = None  # that keeps it still, by ptrace
        self.exit_code: int | None = None  # once it is bound to end
        self.blocked = self.awaited = 0  # masks of signals
        self.saved_mask: int | None = None  # while a call such as ppoll has its own
        self.pending, self.alternate_stack = Pending(), AlternateStack()
        self.id_address = self.robust_list = 0  # what to tidy when it ends

    @property
    def must_end(self) -> bool:
        return self.exit_code is not None or self.process.ending is not None

    @property
    def is_held(self) -> bool:
        return self.process.is_stopped or self.holder is not None

    @property
    def all_pending(self) -> int:
        return self.pending.mask | self.process.pending.mask

    def next_signal(self) -> bytes | None:
        """Those that are ignored are dropped on the way."""
        while (self.pending.mask | self.process.pending.mask) & ~self.blocked:
            info = self.pending.first(~self.blocked) or self.process.pending.first(~self.blocked)
            if not (info and self.process.actions.ignores(info[0])):
                return info
            self.take_signal(1 << info[0] - 1)
        return None

    def take_signal(self, wanted: int) -> bytes | None:
        return self.pending.take(wanted) or self.process.pending.take(wanted)

    def borrow_mask(self, mask: int) -> None:
        self.saved_mask, self.blocked = self.blocked, mask

    def restore_mask(self) -> None:
        if self.saved_mask is not None:
            self.blocked, self.saved_mask = self.saved_mask, None
