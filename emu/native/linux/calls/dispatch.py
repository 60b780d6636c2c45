"""From a thread's system call to its model."""

import errno
import sys
from collections import Counter
from collections.abc import Callable
from operator import attrgetter
from types import GeneratorType
from typing import Any

from emu.instrument.context import Transfer
from emu.instrument.image import Syscall
from emu.native.arch.isa import Isa
from emu.native.engine.memory import BadAddress, Memory
from emu.native.linux.calls.base import Model, signed
from emu.native.linux.state.blocking import STEP_OUT, Block, Sleep, Waits
from emu.native.linux.state.errors import Interrupted, Unmodelled, require
from emu.native.linux.state.mirrors import Mirrors
from emu.native.linux.state.outside import WAS_READ, Outside, Performed
from emu.native.linux.state.tasks import Thread

MAX_PATH_BYTES = 4096
MAX_UNKNOWN_CALLS = 256  # names in the report; further ones are counted as "others"

_SIGNED_BITS = {"int": 32, "folder": 32, "long": 64}
_CONVERTED = {*_SIGNED_BITS, "path"}
_PARTS_OF_THREAD: dict[str, Callable[[Thread], object]] = {
    "thread": lambda thread: thread,
    **{name: attrgetter(f"space.{name}") for name in ("user", "mappings")},
    **{name: attrgetter(f"process.{name}") for name in ("descriptors", "paths", "timers")},
    "process": attrgetter("process"),
    "isa": attrgetter("space.processor.isa"),
}


class Dispatcher:
    """Families get the system's `parts` by name. It counts what has no model in `unknown`."""

    transient = ("_known",)  # to a Snapshot

    def __init__(
        self,
        models: Callable[[str], Model | None],
        outside: Outside,
        mirrors: Mirrors,
        parts: dict[str, Any],
    ) -> None:
        self._models, self.outside, self.mirrors, self._parts = models, outside, mirrors, parts
        self._known: dict[tuple[Isa, int], tuple[Syscall, Model]] = {}
        self.unknown: Counter[str] = Counter()

    def begin(self, thread: Thread) -> Callable[[], int | None]:
        """What carries out the thread's call. It gives None for as long as the call must wait."""
        processor = thread.space.processor
        key = isa, number = (
            processor.isa,
            processor.cpu.get(processor.isa.syscall_number) & 0xFFFFFFFF,
        )
        if (known := self._known.get(key)) is None:
            call = isa.architecture.syscalls(number)
            if call is None or (model := self._models(call.name)) is None:
                self.note_unknown(call.name if call else f"syscall_{number}")
                return lambda: -errno.ENOSYS
            known = self._known[key] = call, model
        return _Call(self, thread, *known)

    def family(self, thread: Thread, function: Callable[..., object]) -> object:
        kind = getattr(sys.modules[function.__module__], function.__qualname__.split(".")[0])
        own = self._parts
        return kind(*(own[n] if n in own else _PARTS_OF_THREAD[n](thread) for n in kind._fields))

    def note_unknown(self, name: str) -> None:
        has_room = name in self.unknown or len(self.unknown) < MAX_UNKNOWN_CALLS
        self.unknown[name if has_room else "others"] += 1


class _Call:
    """One that is under way."""

    _waits: Waits[object] | None = None
    _sleep: Sleep | None = None

    def __init__(self, dispatcher: Dispatcher, thread: Thread, call: Syscall, model: Model) -> None:
        self._dispatcher, self._thread, self._call, self._model = dispatcher, thread, call, model
        strand = thread.strand
        self._transfers, strand.awaited_transfers = strand.awaited_transfers, None

    def __call__(self) -> int | None:
        thread, dispatcher = self._thread, self._dispatcher
        while True:
            self._has_signal = thread.next_signal() is not None
            if self._model.asks_host:
                dispatcher.mirrors.refresh()
                processor = thread.space.processor
                question = f"{self._call.name} at instruction {processor.instructions}"
                result, unknown = dispatcher.outside.call(
                    question, self._perform, processor.memory, self._transfers
                )
                if result is None and thread.block is None:  # in a replay
                    thread.block = Block()
            else:
                result, unknown, _ = self._perform()
            thread.was_woken_by_host = False
            if unknown:
                dispatcher.note_unknown(unknown)
            # A call's own mask may have let a signal through.
            if not thread.block or self._has_signal or not thread.next_signal():
                return result
            thread.block = None

    def _perform(self) -> Performed:
        user = self._thread.space.user
        user.written, unknown = [], ""
        user.memory.reads = reads = list[tuple[int, bytes]]()
        try:
            result = self._advance()
        except OSError as error:
            result = -(errno.EIO if error.errno is None else error.errno)
            unknown = error.name if isinstance(error, Unmodelled) else ""
        except BadAddress:
            result = -errno.EFAULT
        except (OverflowError, ValueError):  # Python refused a number before the host could
            result = -errno.EINVAL
        finally:
            user.memory.reads = None
        if self._transfers is None and not self._dispatcher.outside.is_journaled:
            return result, unknown, user.written
        if self._transfers is not None and user is self._thread.space.user:  # unless it ran exec
            self._transfers += (Transfer(at, data, False) for at, data in reads)
            self._transfers += (
                Transfer(at, user.memory.peek(at, n), True) for at, n in user.written
            )
        return result, unknown, [*((at, len(data), WAS_READ) for at, data in reads), *user.written]

    def _advance(self) -> int | None:
        outcome: Any = self._waits or self._sleep or self._start()
        was_woken = self._thread.was_woken_by_host
        if type(outcome) is GeneratorType:
            try:
                self._thread.block = self._resume(outcome)
                return None
            except StopIteration as end:
                outcome, self._waits = end.value, None
        while type(outcome) is Sleep:
            if block := self._look(outcome, was_woken and outcome is self._sleep):
                self._thread.block, self._sleep = block, outcome
                return None
            outcome = outcome.then()
        return int(outcome or 0)

    def _resume(self, waits: Waits[object]) -> Block | None:
        block = waits.send(self._thread.was_woken_by_host) if self._waits else next(waits)
        self._waits = waits
        while self._has_signal and block.interruption:
            block = waits.throw(Interrupted(block.interruption, "interrupted"))
        return None if block is STEP_OUT else block

    def _look(self, sleep: Sleep, was_woken: bool) -> Block | None:
        try:
            block = sleep.look(was_woken)
            if block and self._has_signal and block.interruption:
                raise Interrupted(block.interruption, "interrupted")
        except Exception:
            sleep.leave()
            raise
        if not block:
            sleep.leave()
        return block

    def _start(self) -> object:
        thread, function = self._thread, self._model.function
        processor, families = thread.space.processor, thread.families
        registers = zip(self._call.parameters, processor.isa.syscall_arguments, strict=False)
        memory, get = processor.memory, processor.cpu.get
        arguments = [
            _argument(memory, kind, get(name)) if kind in _CONVERTED else get(name)
            for kind, name in registers
        ]
        if (family := families.get(function.__module__)) is None:
            family = families[function.__module__] = self._dispatcher.family(thread, function)
        return function(family, *arguments)


def _argument(memory: Memory, kind: str, value: int) -> int | bytes | None:
    if bits := _SIGNED_BITS.get(kind):
        return signed(value, bits)
    if not value:
        return None
    path = memory.read_string(value, MAX_PATH_BYTES)
    require(len(path) < MAX_PATH_BYTES, errno.ENAMETOOLONG)
    return path
