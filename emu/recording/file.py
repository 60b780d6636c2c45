"""The file that a trace goes to, and what becomes of it when a run does not end well."""

import atexit
import os
from collections.abc import Mapping
from typing import IO, Any

from emu.errors import CutShort, UsageError
from emu.files import StrPath, check_output
from emu.instrument.guest import Program
from emu.instrument.tracefile.reader import SavedProgram
from emu.instrument.tracefile.writer import TraceWriter


class TraceFile:
    """Takes one session, or several in turn.

    It is written in place, so that a killed run leaves it behind. But only a complete trace
    replaces an existing file: until then it grows beside it. Only its owner can read it.
    """

    def __init__(self, path: StrPath) -> None:
        name = self.name = os.fspath(path)
        check_output(name or os.curdir)
        self._is_stream = os.path.exists(name) and not os.path.isfile(name)
        self._target = self.path = name if self._is_stream else os.path.realpath(name)
        try:
            self._file = open(name, "wb", 0) if self._is_stream else self._create()  # noqa: SIM115
        except OSError as error:
            raise UsageError(f"{name}: {error.strerror}") from None
        if self.path == self._target:
            self.path = name
        self.writer = TraceWriter(self._file, self.path, compress=name.lower().endswith(".zst"))
        self.complete = True  # until a session is interrupted
        self._written_at = os.path.realpath(self.path)
        self._program: Program | None = None
        self._settings: Mapping[str, Any] | None = None
        atexit.register(self._stop)

    def start_run(self, program: Program, tools: list[str]) -> None:
        if program is not self._program:
            self._program = program
            others = [(other.image.name, other.data) for other in program.others]
            saved = SavedProgram(
                program.image.name, program.isa, program.data, program.revision, others
            )
            self.writer.write("program", saved._asdict())
        self.writer.write("start", {"tools": tools})

    def save_settings(self, settings: Mapping[str, Any]) -> None:
        if settings != self._settings:
            self._settings = settings
            self.writer.write("settings", settings)

    def close(self, error: BaseException | None = None) -> None:
        """`error` is what ended the run. A failed run leaves no file; one cut from outside does."""
        if self._file.closed:
            return
        if isinstance(error, CutShort) and self.path == self.name:  # there is no file to spare
            error = None
        try:
            if self.complete and error is None:
                self.writer.write("end", {})
        finally:
            self._stop()
        if error is None:
            self.writer.check()
        if self._is_stream or self.writer.failure:
            return
        if isinstance(error, Exception) and not isinstance(error, BrokenPipeError):
            os.unlink(self._written_at)
        elif self.complete and error is None:
            os.replace(self._written_at, self._target)

    def __enter__(self) -> "TraceFile":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close(error)

    @property
    def cut_note(self) -> str:
        spared = "" if self.path == self.name else f"; {self.name} is as it was"
        return f"the trace so far is in {self.path}{spared}"

    def _create(self) -> IO[bytes]:
        if os.path.exists(self._target):
            self.path = f"{self._target}.{os.urandom(4).hex()}.partial"
        return open(os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb", 0)

    def _stop(self) -> None:
        atexit.unregister(self._stop)
        try:
            self.writer.stop()
        finally:
            self._file.close()
