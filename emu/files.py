"""Reading the user's files, and writing new ones without endangering old ones."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from typing import IO, Any, TypeVar

from emu.errors import CutShort, InputError, UsageError

StrPath = str | os.PathLike[str]
Value = TypeVar("Value")

MAX_FILE_BYTES = 512 << 20

_inputs: ContextVar[tuple[StrPath, ...]] = ContextVar("inputs", default=())
_outputs: ContextVar[tuple[StrPath | None, ...]] = ContextVar("outputs", default=())
_announced: ContextVar[list[StrPath] | None] = ContextVar("announced", default=None)
_is_partial = ContextVar("is_partial", default=False)
_partial_outputs: set[str] = set()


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
def _setting(variable: ContextVar[Value], value: Value) -> Iterator[Value]:
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)


def protecting(inputs: Iterable[StrPath]) -> AbstractContextManager[object]:
    """Inside this block, `open_output` refuses these files."""
    return _setting(_inputs, (*_inputs.get(), *inputs))


def reserving(output: StrPath | None) -> AbstractContextManager[object]:
    """Inside this block, `check_distinct` counts this output too."""
    return _setting(_outputs, (*_outputs.get(), output))


def announced_outputs() -> AbstractContextManager[list[StrPath] | None]:
    """The paths that are given to `check_output` inside this block."""
    return _setting(_announced, [])


def sparing(is_partial: bool) -> AbstractContextManager[object]:
    """Inside this block, the results of a partial run are written only where they harm no file."""
    return _setting(_is_partial, is_partial)


def check_distinct(outputs: Iterable[StrPath | None]) -> None:
    seen = set()
    for path in filter(None, (*_outputs.get(), *outputs)):
        real = os.path.realpath(path)
        if real in seen and (os.path.isfile(path) or not os.path.exists(path)):
            raise UsageError(f"{os.fspath(path)}: is named for two outputs")
        seen.add(real)


def check_output(path: StrPath) -> None:
    """Refuse, before any work is done, a path that could not or must not be written."""
    name = os.fspath(path)
    if (announced := _announced.get()) is not None:
        announced.append(path)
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

    After an input that is cut short, it is kept if `path` is new. A `private` file can be read by
    its owner alone.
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
        (_keep_partial if _is_partial.get() else os.replace)(draft, target)
    except CutShort:
        _keep_partial(draft, target)
        raise
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def _keep_partial(draft: str, target: str) -> None:
    if target in _partial_outputs or not os.path.exists(target):
        _partial_outputs.add(target)  # the next program's tools add to it
        os.replace(draft, target)
