"""Reading the user's files, and writing new ones without endangering old ones."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import IO, Any

from emu.errors import InputError, UsageError

StrPath = str | os.PathLike[str]

MAX_FILE_BYTES = 512 << 20

_inputs: ContextVar[tuple[StrPath, ...]] = ContextVar("inputs", default=())


def read_bytes(path: StrPath, limit: int = MAX_FILE_BYTES) -> bytes:
    """A whole file, refused if it is longer than `limit`."""
    too_long = InputError(f"{os.fspath(path)}: larger than the limit of {limit >> 20} MiB")
    data = bytearray()
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > limit:
                raise too_long
            while piece := file.read(1 << 20):  # a pipe or device has no size to ask for
                data += piece
                if len(data) > limit:
                    raise too_long
    except OSError as error:
        raise InputError(f"{os.fspath(path)}: {error.strerror}") from None
    return bytes(data)


@contextmanager
def protecting(inputs: Iterable[StrPath]) -> Iterator[None]:
    """Inside this block, `open_output` refuses these files."""
    token = _inputs.set((*_inputs.get(), *inputs))
    try:
        yield
    finally:
        _inputs.reset(token)


def check_output(path: StrPath) -> None:
    """Refuse, before any work is done, a path that could not or must not be written."""
    name = os.fspath(path)
    if os.path.isdir(path):
        raise UsageError(f"{name}: is a folder, so it cannot be an output file")
    if not os.path.isdir(os.path.dirname(os.path.abspath(path))):
        raise UsageError(f"{name}: its folder does not exist")
    if os.path.isfile(path):
        for protected in _inputs.get():
            if os.path.exists(protected) and os.path.samefile(protected, path):
                raise UsageError(f"{name}: is an input too; write the output elsewhere")


@contextmanager
def open_output(path: StrPath, mode: str = "w", *, private: bool = False) -> Iterator[IO[Any]]:
    """Open a file that takes `path`'s place only if the block ends without an exception.

    A `private` file can be read by its owner alone.
    """
    check_output(path)
    encoding = None if "b" in mode else "utf-8"
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or device holds nothing to lose
        with open(path, mode, encoding=encoding) as stream:
            yield stream
        return
    target = os.path.realpath(path)
    draft = f"{target}.{os.urandom(4).hex()}.partial"
    try:
        descriptor = os.open(
            draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if private else 0o666
        )
    except OSError as error:
        raise UsageError(f"{os.fspath(path)}: {error.strerror}") from None
    try:
        with open(descriptor, mode, encoding=encoding) as file:
            if not private and os.path.exists(target):
                os.chmod(draft, stat.S_IMODE(os.stat(target).st_mode))
            yield file
        os.replace(draft, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)
