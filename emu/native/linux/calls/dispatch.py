"""From a thread's system call to its model."""

import errno
from collections import Counter
from collections.abc import Iterable
from functools import partial

from emu.instrument.image import Syscall
from emu.native.engine.memory import BadAddress, Memory
from emu.native.engine.processor import Processor
from emu.native.linux.calls.base import MODELS, Model, Outcome
from emu.native.linux.state.errors import Unmodelled, failure, linux_error
from emu.native.linux.state.outside import Outside, Span
from emu.native.linux.state.user import UserMemory

MAX_PATH_BYTES = 4096
MAX_UNKNOWN_CALLS = 256  # names in the report; further ones are counted as "others"

_SIGNED_BITS = {"int": 32, "folder": 32, "long": 64}


class Dispatcher:
    """It counts what has no model in `unknown`."""

    def __init__(
        self,
        families: Iterable[object],
        processor: Processor,
        user: UserMemory,
        outside: Outside,
        unknown: Counter[str],
    ) -> None:
        self._families = {type(family).__module__: family for family in families}
        self._processor, self._user, self._outside = processor, user, outside
        self._isa, self._get, self._unknown = processor.isa, processor.cpu.get, unknown

    def call(self) -> Outcome:
        number = self._get(self._isa.syscall_number) & 0xFFFFFFFF
        call = self._isa.architecture.syscalls(number) or Syscall(f"syscall_{number}", ())
        model = MODELS.get(call.name)
        outcome: Outcome
        if model is None:
            outcome, name = -linux_error(failure(errno.ENOSYS)), call.name
        elif model.asks_host:
            question = f"{call.name} at instruction {self._processor.instructions}"
            perform = partial(self._perform, call, model)
            outcome, name = self._outside.call(question, perform, self._user.memory)
        else:
            outcome, name, _ = self._perform(call, model)
        if name:
            has_room = name in self._unknown or len(self._unknown) < MAX_UNKNOWN_CALLS
            self._unknown[name if has_room else "others"] += 1
        return outcome

    def _perform(self, call: Syscall, model: Model) -> tuple[Outcome, str, list[Span]]:
        """The outcome, the name of what had no model, and the memory that was written."""
        user = self._user
        user.written, unknown = [], ""
        try:
            registers = zip(call.parameters, self._isa.syscall_arguments, strict=False)
            arguments = [_argument(user.memory, kind, self._get(name)) for kind, name in registers]
            outcome = model.function(self._families[model.family], *arguments) or 0
        except OSError as error:
            outcome = -linux_error(error)
            unknown = error.name if isinstance(error, Unmodelled) else ""
        except BadAddress:
            outcome = -errno.EFAULT
        except (OverflowError, ValueError):  # Python refused a number before the host could
            outcome = -errno.EINVAL
        return outcome, unknown, user.written


def _argument(memory: Memory, kind: str, value: int) -> int | bytes | None:
    if bits := _SIGNED_BITS.get(kind):
        sign = 1 << bits - 1
        return (value & 2 * sign - 1 ^ sign) - sign
    if kind != "path":
        return value
    if not value:
        return None
    path = memory.read_string(value, MAX_PATH_BYTES)
    if len(path) == MAX_PATH_BYTES:
        raise failure(errno.ENAMETOOLONG)
    return path
