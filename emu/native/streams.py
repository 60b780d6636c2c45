"""The standard streams that a user gives a Linux program."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from emu.errors import UsageError


@contextmanager
def descriptors(stdin: Any, stdout: Any, stderr: Any) -> Iterator[list[int | None]]:
    with ExitStack() as stack:
        if isinstance(stdin, io.BytesIO | io.StringIO):
            stdin = stdin.read()
        if isinstance(stdin, bytes | bytearray | memoryview | str):
            from tempfile import TemporaryFile

            data, stdin = stdin, stack.enter_context(TemporaryFile())
            stdin.write(data.encode() if isinstance(data, str) else data)
            stdin.seek(0)
        yield list(map(_descriptor, ("stdin", "stdout", "stderr"), (stdin, stdout, stderr)))


def _descriptor(name: str, stream: Any) -> int | None:
    try:
        return stream if isinstance(stream, int | None) else int(stream.fileno())
    except (AttributeError, ValueError):
        raise UsageError(f"{name} is an open file or its descriptor, not {stream!r:.60}") from None
