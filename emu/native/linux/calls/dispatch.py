"""From a thread's system call to its model."""

import errno
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from operator import attrgetter
from types import GeneratorType
from typing import Any

from emu.instrument.image import Syscall
from emu.native.engine.memory import BadAddress, Memory
from emu.native.linux.calls.base import Model
from emu.native.linux.state.blocking import STEP_OUT, Block, Waits
from emu.native.linux.state.errors import Interrupted, Unmodelled, require
from emu.native.linux.state.mirrors import Mirrors
from emu.native.linux.state.outside import Outside, Performed
from emu.native.linux.state.tasks import Thread

MAX_PATH_BYTES = 4096
MAX_UNKNOWN_CALLS = 256  # names in the report; further ones are counted as "others"

_SIGNED_BITS = {"int": 32, "folder": 32, "long": 64}
_PARTS_OF_THREAD: dict[str, Callable[[Thread], object]] = {
    "thread": lambda thread: thread,
    **{name: attrgetter(f"space.{name}") for name in ("user", "mappings")},
    **{name: attrgetter(f"process.{name}") for name in ("descriptors", "paths", "timers")},
    "process": attrgetter("process"),
    "isa": attrgetter("space.processor.isa"),
}


class Dispatcher:
    """Families get the system's `parts` by name. It counts what has no model in `unknown`."""

    def __init__(
        self, models: Mapping[str, Model], outside: Outside, mirrors: Mirrors, parts: dict[str, Any]
    ) -> None:
        self._models, self._outside, self._mirrors, self._parts = models, outside, mirrors, parts
        self.unknown: Counter[str] = Counter()

    def begin(self, thread: Thread) -> Callable[[], int | None]:
        """What carries out the thread's call. It gives None for as long as the call must wait."""
        processor = thread.space.processor
        number = processor.cpu.get(processor.isa.syscall_number) & 0xFFFFFFFF
        call = processor.isa.architecture.syscalls(number) or Syscall(f"syscall_{number}", ())
        if (model := self._models.get(call.name)) is None:
            self._note(call.name)
            return lambda: -errno.ENOSYS
        attempt = _Attempt(thread, lambda: self._start(thread, call, model))
        return lambda: self._proceed(thread, call.name, model.asks_host, attempt)

    def _start(self, thread: Thread, call: Syscall, model: Model) -> object:
        processor, function = thread.space.processor, model.function
        registers = zip(call.parameters, processor.isa.syscall_arguments, strict=False)
        memory, get = processor.memory, processor.cpu.get
        arguments = [_argument(memory, kind, get(name)) for kind, name in registers]
        if (family := thread.families.get(function.__module__)) is None:
            kind = getattr(sys.modules[function.__module__], function.__qualname__.split(".")[0])
            parts = (
                self._parts[name] if name in self._parts else _PARTS_OF_THREAD[name](thread)
                for name in kind._fields
            )
            family = thread.families[function.__module__] = kind(*parts)
        return function(family, *arguments)

    def _proceed(
        self, thread: Thread, name: str, asks_host: bool, attempt: "_Attempt"
    ) -> int | None:
        while True:
            attempt.has_signal = thread.next_signal() is not None
            thread.block = None
            if asks_host:
                if self._mirrors:
                    self._mirrors.refresh()
                processor = thread.space.processor
                question = f"{name} at instruction {processor.instructions}"
                result, unknown = self._outside.call(question, attempt.perform, processor.memory)
                if result is None and thread.block is None:  # in a replay
                    thread.block = Block()
            else:
                result, unknown, _ = attempt.perform()
            thread.was_woken_by_host = False
            if unknown:
                self._note(unknown)
            # A call's own mask may have let a signal through.
            if not thread.block or attempt.has_signal or not thread.next_signal():
                return result

    def _note(self, name: str) -> None:
        has_room = name in self.unknown or len(self.unknown) < MAX_UNKNOWN_CALLS
        self.unknown[name if has_room else "others"] += 1


class _Attempt:
    """A call that is under way."""

    has_signal = False

    def __init__(self, thread: Thread, start: Callable[[], object]) -> None:
        self._thread, self._start = thread, start
        self._waits: Waits[int | None] | None = None

    def perform(self) -> Performed:
        user = self._thread.space.user
        user.written, unknown = [], ""
        try:
            result = self._advance()
        except StopIteration as end:
            result = end.value or 0
        except OSError as error:
            result = -(error.errno or errno.EIO)
            unknown = error.name if isinstance(error, Unmodelled) else ""
        except BadAddress:
            result = -errno.EFAULT
        except (OverflowError, ValueError):  # Python refused a number before the host could
            result = -errno.EINVAL
        return result, unknown, user.written

    def _advance(self) -> int | None:
        if self._waits:
            block = self._waits.send(self._thread.was_woken_by_host)
        else:
            outcome: Any = self._start()
            if not isinstance(outcome, GeneratorType):
                return int(outcome or 0)
            self._waits, block = outcome, next(outcome)
        while self.has_signal and block.interruption:
            block = self._waits.throw(Interrupted(block.interruption, "interrupted"))
        self._thread.block = None if block is STEP_OUT else block
        return None


def _argument(memory: Memory, kind: str, value: int) -> int | bytes | None:
    if bits := _SIGNED_BITS.get(kind):
        sign = 1 << bits - 1
        return (value & 2 * sign - 1 ^ sign) - sign
    if kind != "path":
        return value
    if not value:
        return None
    path = memory.read_string(value, MAX_PATH_BYTES)
    require(len(path) < MAX_PATH_BYTES, errno.ENAMETOOLONG)
    return path
