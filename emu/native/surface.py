"""What a session of a Linux program takes, for type checkers."""

from collections.abc import Iterable
from typing import IO, Any, TypedDict

from emu.files import StrPath

Stream = IO[Any] | int | None


class ProcessInputs(TypedDict, total=False):
    args: Iterable[StrPath | bytes]
    argv0: StrPath | None
    stdin: Stream | bytes | str
    stdout: Stream
    stderr: Stream
