"""From a system-call instruction to its model, and back."""

from __future__ import annotations

import errno
from functools import partial
from typing import TYPE_CHECKING

from emu.instrument.args import WORD_MASK
from emu.instrument.image import Syscall
from emu.native.memory import BadAddress
from emu.native.outside import Span

# Importing a module of models registers them.
from emu.native.syscalls import (  # noqa: F401
    attributes,
    clocks,
    files,
    folders,
    identity,
    streams,
    tasks,
    waiting,
)
from emu.native.syscalls.base import MODELS, Model, Unmodelled, failure, linux_error

if TYPE_CHECKING:
    from emu.native.process import Process

MAX_PATH_BYTES = 4096
MAX_UNKNOWN_CALLS = 256  # names in the report; further ones are counted as "others"

_SIGNED_BITS = {"int": 32, "folder": 32, "long": 64}
_BROKEN_PIPE = 32


def system_call(process: Process) -> None:
    engine, isa = process.engine, process.isa
    number = engine.get(isa.syscall_number) & 0xFFFFFFFF
    call = isa.architecture.syscalls(number) or Syscall(f"syscall_{number}", ())
    model = MODELS.get(call.name)
    if model is None:
        result, unknown = -linux_error(failure(errno.ENOSYS)), call.name
    elif model.asks_host:
        question = f"{call.name} at instruction {engine.instructions}"
        perform = partial(_perform, process, call, model)
        result, unknown = process.outside.call(question, perform, process.memory)
    else:
        result, unknown, _ = _perform(process, call, model)
    if unknown:
        calls = process.unknown_calls
        calls[unknown if unknown in calls or len(calls) < MAX_UNKNOWN_CALLS else "others"] += 1
    engine.set(isa.result, result & WORD_MASK)
    if result == -_BROKEN_PIPE:
        process.signals.break_pipe(process)


def _perform(process: Process, call: Syscall, model: Model) -> tuple[int, str, list[Span]]:
    """The result, the name of what had no model, and the memory that was written."""
    process.written, unknown = [], ""
    try:
        registers = zip(call.parameters, process.isa.syscall_arguments, strict=False)
        arguments = [_argument(process, kind, process.engine.get(name)) for kind, name in registers]
        result = model.function(process, *arguments) or 0
    except OSError as error:
        result = -linux_error(error)
        unknown = error.name if isinstance(error, Unmodelled) else ""
    except BadAddress:
        result = -errno.EFAULT
    except (OverflowError, ValueError):  # Python refused a number before the host could
        result = -errno.EINVAL
    return result, unknown, process.written


def _argument(process: Process, kind: str, value: int) -> int | bytes | None:
    if bits := _SIGNED_BITS.get(kind):
        sign = 1 << bits - 1
        return (value & 2 * sign - 1 ^ sign) - sign
    if kind != "path":
        return value
    if not value:
        return None
    path = process.memory.read_string(value, MAX_PATH_BYTES)
    if len(path) == MAX_PATH_BYTES:
        raise failure(errno.ENAMETOOLONG)
    return path
