"""A dispatch's flags, and its buffers as files."""

import io
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

import numpy

from emu.agx.execute.launch import slot_of
from emu.errors import InputError, UsageError
from emu.files import MAX_FILE_BYTES, check_output, open_output, read_bytes


def pairs(flag: str, typed: Iterable[str] | str) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in [typed] if isinstance(typed, str) else typed:
        key, _, value = text.partition("=")
        if not (key and value):
            example = "u6=7" if flag == "--uniform" else "0=data.npy"
            raise UsageError(f"{flag} takes a pair such as {example}, not {text!r}")
        if key.strip() in found:
            raise UsageError(f"{flag} was given {key} twice")
        found[key.strip()] = value
    return found


def by_slot(flag: str, typed: Iterable[str] | str) -> dict[int, str]:
    given = pairs(flag, typed)
    slots = {slot_of(int(key) if key.isdecimal() else key): path for key, path in given.items()}
    if len(slots) < len(given):
        raise UsageError(f"{flag} was given a slot twice")
    return slots


def read(source: str) -> Any:
    if source.startswith("zeros:"):
        return _zeros(source)
    data = read_bytes(source)
    if not data.startswith(b"\x93NUMPY") and not source.lower().endswith((".npy", ".npz")):
        return data
    try:
        return numpy.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except Exception as error:  # its parser raises many kinds
        raise InputError(f"{source}: not a whole .npy file of numbers: {error}") from None


def _zeros(source: str) -> Any:
    count, _, name = source.removeprefix("zeros:").partition(":")
    try:
        kind, length = numpy.dtype(name or "u1"), int(count, 10 if count.isdecimal() else 0)
        if 0 < length * kind.itemsize <= MAX_FILE_BYTES:
            return numpy.zeros(length, kind)
    except (TypeError, ValueError, SyntaxError):
        pass
    raise UsageError(
        f"{source}: write zeros:BYTES or zeros:COUNT:TYPE, as in zeros:64:float32, "
        f"for 1 byte to {MAX_FILE_BYTES >> 20} MiB"
    )


def check_outputs(outputs: Mapping[int, str], slots: Iterable[int]) -> None:
    for slot in sorted(outputs.keys() - set(slots)):
        raise UsageError(f"--buffer-out {slot} needs a --buffer {slot}, such as {slot}=zeros:256")
    for path in outputs.values():
        check_output(path)


def write(outputs: Mapping[int, str], buffers: Mapping[int, Any]) -> None:
    """No file is replaced unless all can be written."""
    with ExitStack() as stack:
        for slot, path in outputs.items():
            file, data = stack.enter_context(open_output(path, "wb")), buffers[slot]
            array = numpy.frombuffer(data, "u1") if isinstance(data, bytes) else data
            if path.lower().endswith(".npy"):
                numpy.save(file, array)
            else:
                file.write(array.tobytes())
