"""Starting threads and processes, running another program, ending, and waiting for children."""

import errno
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from emu.errors import InputError
from emu.loaders.elf.executable import Executable
from emu.loaders.scripts import MAX_SCRIPTS, interpreter_line
from emu.native.arch.isa import Isa
from emu.native.engine.memory import BadAddress
from emu.native.engine.stack import Strand
from emu.native.linux.calls.base import inside
from emu.native.linux.calls.signals import process_behind
from emu.native.linux.state import signals, startup
from emu.native.linux.state.blocking import STEP_OUT, Block, Sleep, Waits
from emu.native.linux.state.entropy import Entropy
from emu.native.linux.state.errors import Unmodelled, failure, require
from emu.native.linux.state.lifecycle import Lifecycle
from emu.native.linux.state.outside import Outside
from emu.native.linux.state.paths import CURRENT_FOLDER, EMPTY_PATH, Path
from emu.native.linux.state.signals import signal_info
from emu.native.linux.state.startup import Launch, Loaded
from emu.native.linux.state.table import MAX_THREADS, STOPPED, Table, wait_status
from emu.native.linux.state.tasks import Ending, Process, Thread
from emu.native.linux.state.user import UserMemory

# Flags of clone: what is shared, and then what else is done.
_MEMORY, _FOLDERS, _FILES, _HANDLERS, _PROCESS = 0x100, 0x200, 0x400, 0x800, 0x10000
_VFORK, _SET_POINTER, _TELL_PARENT, _CLEAR_ID, _TELL_CHILD = (
    1 << 14,
    1 << 19,
    1 << 20,
    1 << 21,
    1 << 24,
)
_SIGNAL, _NO_HANDLERS, _OF_NO_EFFECT = 0xFF, 1 << 32, 1 << 18 | 1 << 22 | 1 << 23 | 1 << 31
_THREAD = _MEMORY | _FOLDERS | _FILES | _HANDLERS | _PROCESS
_MODELLED = _THREAD | _VFORK | _SET_POINTER | _TELL_PARENT | _CLEAR_ID | _TELL_CHILD
_MODELLED |= _SIGNAL | _NO_HANDLERS | _OF_NO_EFFECT
# Options of wait.
_NO_HANG, _STOPPED, _EXITED, _CONTINUED, _LEAVE_IT, _ALL, _CLONES = (
    1,
    2,
    4,
    8,
    1 << 24,
    1 << 30,
    1 << 31,
)
_OF_ANY_KIND = 7 << 29
_LONGEST_ARGUMENT, _USAGE_BYTES = 1 << 17, 144
_UNTIL_WOKEN = Block(interruption=None, needs_guest=True)


class ProcessCalls(NamedTuple):
    user: UserMemory
    thread: Thread
    process: Process
    table: Table
    lifecycle: Lifecycle
    world: Outside
    entropy: Entropy
    isa: Isa

    @inside()
    def exit(self, code: int) -> Waits[None]:
        self.thread.exit_code = code & 0xFF
        yield STEP_OUT

    @inside()
    def exit_group(self, code: int) -> Waits[None]:
        self.table.end(self.process, Ending(code & 0xFF))
        yield STEP_OUT

    @inside()
    def fork(self) -> Waits[int | Sleep]:
        return self._clone(signals.CHLD)

    @inside()
    def vfork(self) -> Waits[int | Sleep]:
        return self._clone(_MEMORY | _VFORK | signals.CHLD)

    @inside()
    def clone(self, flags: int, sp: int, parent_word: int, *rest: int) -> Waits[int | Sleep]:
        child_word, pointer = rest[:: 1 if self.isa.machine_name == b"x86_64" else -1]
        return self._clone(flags & 0xFFFFFFFF, sp, parent_word, child_word, pointer)

    @inside()
    def clone3(self, address: int, size: int) -> Waits[int | Sleep]:
        require(size >= 64)
        flags, _, child_word, parent_word, signal, stack, room, pointer = self.user.unpack(
            "8Q", address
        )
        require(not flags & _SIGNAL and signal <= signals.LAST and bool(stack) == bool(room))
        return self._clone(flags | signal, stack + room, parent_word, child_word, pointer)

    def _clone(
        self, flags: int, sp: int = 0, parent_word: int = 0, child_word: int = 0, pointer: int = 0
    ) -> Waits[int | Sleep]:
        require(flags & _MEMORY or not flags & _HANDLERS)
        require(flags & _HANDLERS or not flags & _PROCESS)
        if flags & ~_MODELLED or (flags & _PROCESS and flags & _THREAD != _THREAD):
            raise Unmodelled(f"clone with flags {flags & ~_SIGNAL:#x}")
        require(len(self.table.threads) < MAX_THREADS, errno.EAGAIN)
        yield STEP_OUT
        parent, id = self.thread, self.table.new_id()
        space, strand = (
            parent.space,
            self._child_strand(sp, pointer if flags & _SET_POINTER else None),
        )
        if not flags & _MEMORY:
            space = self.lifecycle.spaces.new(self.isa)
            space.mappings.inherit(parent.space.mappings)
        process = self.process if flags & _PROCESS else self._child_process(id, flags)
        child = Thread(id, process, space, strand, parent.name)
        child.blocked, child.id_address = parent.blocked, child_word if flags & _CLEAR_ID else 0
        if flags & (_MEMORY | _VFORK) != _MEMORY:
            child.alternate_stack = parent.alternate_stack
        for flag, user, at in (
            (_TELL_PARENT, self.user, parent_word),
            (_TELL_CHILD, space.user, child_word),
        ):
            with suppress(BadAddress):
                if flags & flag:
                    user.pack(at, "i", id)
        self.lifecycle.start(child, parent)
        if flags & _VFORK and not flags & _PROCESS:
            process.lender = parent
            return Sleep(lambda _: _UNTIL_WOKEN if process.lender else None, lambda: id)
        return id

    def _child_strand(self, sp: int, pointer: int | None) -> Strand:
        processor, isa = self.thread.space.processor, self.isa
        cpu = processor.cpu
        own = cpu.save()
        for name, value in {isa.result: 0, isa.sp: sp or None, isa.thread_pointer: pointer}.items():
            if value is not None:
                cpu.set(name, value)
        strand = Strand(self.thread.strand.pc, cpu.save())
        cpu.restore(own)
        if not sp:
            strand.call_stack.inherit(processor.state.top, self.thread.strand.call_stack)
        return strand

    def _child_process(self, id: int, flags: int) -> Process:
        parent, descriptors, folders = (
            self.process,
            self.process.descriptors,
            self.process.paths.folders,
        )
        descriptors.users += bool(flags & _FILES)
        folders.users += bool(flags & _FOLDERS)
        child = self.lifecycle.new_process(
            id,
            parent,
            descriptors if flags & _FILES else descriptors.forked(),
            folders if flags & _FOLDERS else folders.forked(),
        )
        child.exit_signal = flags & _SIGNAL if flags & _SIGNAL <= signals.LAST else 0
        if flags & (_HANDLERS | _NO_HANDLERS):
            child.actions = (
                parent.actions if flags & _HANDLERS else parent.actions.without_handlers()
            )
        return child

    @inside()
    def execve(self, path: Path, arguments: int, environment: int) -> Waits[Sleep]:
        return self.execveat(CURRENT_FOLDER, path, arguments, environment, 0)

    @inside()
    def execveat(
        self, folder: int, path: Path, arguments: int, environment: int, flags: int
    ) -> Waits[Sleep]:
        if path is None:
            raise BadAddress
        if folder != CURRENT_FOLDER and not path.startswith(b"/"):
            require(path or flags & EMPTY_PATH, errno.ENOENT)
            path = b"/dev/fd/%d" % folder + (path and b"/" + path)
        launch = self._prepare(path, self._strings(arguments) or [b""], self._strings(environment))
        yield STEP_OUT
        thread, process = self.thread, self.process
        for other in process.threads:
            if other is not thread:
                other.exit_code = 0
                self.table.wake(other)
        replace = partial(self._replace_program, launch)
        return self._until(lambda: len(process.threads) == 1, _UNTIL_WOKEN, replace)

    def _replace_program(self, launch: Launch) -> None:
        thread = self.thread
        thread.space.processor.cpu.set(self.isa.result, 0)
        thread.space.engine.finish_block(thread.strand.pc)
        self.lifecycle.replace(thread, launch, self.entropy.draw(16))

    def _strings(self, address: int) -> list[bytes]:
        texts, total = list[bytes](), 0
        while address and (pointer := self.user.word(address + 8 * len(texts))):
            texts.append(text := self.user.memory.read_string(pointer, _LONGEST_ARGUMENT))
            total += len(text) + 9
            require(
                len(text) < _LONGEST_ARGUMENT and total <= startup.MAX_ARGUMENT_BYTES, errno.E2BIG
            )
        return texts

    def _prepare(self, name: bytes, arguments: list[bytes], environment: list[bytes]) -> Launch:
        """All that can fail, while the old program is still there."""
        require(startup.fits(arguments, environment), errno.E2BIG)
        paths, wanted = self.process.paths, name
        for _ in range(MAX_SCRIPTS + 1):
            path, data = startup.read_program(self.world, paths, wanted)
            if not (line := interpreter_line(data)):
                break
            arguments, wanted = [*line, wanted, *arguments[1:]], line[0]
        else:
            raise failure(errno.ELOOP)
        require(data.startswith(b"\x7fELF"), errno.ENOEXEC)
        try:
            file = Executable(data)
            self.lifecycle.spaces.layout.program_base(file)
            interpreter = startup.read_interpreter(self.world, paths, file)
        except InputError as error:
            raise Unmodelled(
                f"execve of a file that emu cannot run ({error})", errno.ENOEXEC
            ) from None
        return Launch(Loaded(path, file), interpreter, name, arguments, environment)

    def _until(
        self, condition: Callable[[], object], block: Block, then: Callable[[], int | None]
    ) -> Sleep:
        """Wait for news of the process's threads or children."""
        self.process.waiters.append(self.thread)
        leave = partial(self.process.waiters.remove, self.thread)
        return Sleep(lambda _: None if condition() else block, then, leave)

    def _wait(self, id: int, options: int, tell: Callable[[int, bytes], int]) -> int | Sleep:
        """`id` is as wait4 takes it. `tell` gets a child's id and signal_info, or 0 and zeros."""

        def with_news() -> Process | None:
            children = [
                child
                for child in self.process.children
                if id in (-1, child.id) or (id <= 0 and child.group == (-id or self.process.group))
                if options & _ALL or (child.exit_signal != signals.CHLD) == bool(options & _CLONES)
            ]
            require(children, errno.ECHILD)
            return next((child for child in children if options & _news_of(child)), None)

        def finish() -> int:
            if (child := with_news()) is None:
                return tell(0, bytes(signals.INFO_BYTES))
            info = self.table.child_info(child)
            if not options & _LEAVE_IT:
                child.news = None
                if child.has_ended:
                    self.table.reap(child)
            return tell(child.id, info)

        if options & _NO_HANG:
            return finish()
        return self._until(with_news, Block(needs_guest=True), finish)

    @inside()
    def wait4(self, id: int, address: int, options: int, usage: int) -> int | Sleep:
        require(not options & 0xFFFFFFFF & ~(_NO_HANG | _STOPPED | _CONTINUED | _OF_ANY_KIND))

        def tell(child: int, info: bytes) -> int:
            if child and address:
                self.user.pack(address, "i", wait_status(info))
            self.user.put(usage, bytes(_USAGE_BYTES if child and usage else 0))
            return child

        if id in self.process.newly_held:
            self.process.newly_held.remove(id)
            return tell(id, signal_info(0, STOPPED, "8xi", signals.STOP))
        return self._wait(id, options | _EXITED, tell)

    @inside()
    def waitid(self, kind: int, id: int, address: int, options: int, usage: int) -> int | Sleep:
        kinds = _STOPPED | _EXITED | _CONTINUED
        require(not options & 0xFFFFFFFF & ~(kinds | _NO_HANG | _LEAVE_IT | _OF_ANY_KIND))
        require(options & kinds and 0 <= kind <= 3 and (kind == 0 or id >= (kind == 1)))
        id = process_behind(self.process, id, self.world) if kind == 3 else (-1, id, -id)[kind]

        def tell(child: int, info: bytes) -> int:
            self.user.put(address, info[:28] if address else b"")
            self.user.put(usage, bytes(_USAGE_BYTES if usage else 0))
            return 0

        return self._wait(id, options, tell)


def _news_of(child: Process) -> int:
    """The option of wait that asks for it."""
    if child.ending:
        return _EXITED * child.has_ended
    return 0 if child.news is None else _STOPPED if child.is_stopped else _CONTINUED
