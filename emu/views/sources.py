"""Source text: the lines that a trace holds, and whole files from a folder that the user names."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from emu.errors import InputError
from emu.files import read_bytes
from emu.instrument.image import SourceLine
from emu.views.text import Data, one_line

MAX_SOURCE_BYTES = 2 << 20  # of one file
MAX_SOURCE_FILES = 200
MAX_LINE_LENGTH = 500
_MOST_PARTS = 32  # of a path, from its end

# A trace chooses the names, so it must not be able to pull a key or a password into a report.
_SOURCE_SUFFIX = re.compile(r"\.(c|h|cc|hh|[ch](pp|xx)|inc|s|asm|rs|go|zig|f90)", re.IGNORECASE)


class Sources:
    """The files that a page refers to, by number."""

    def __init__(self, folder: str | None) -> None:
        self._folder = Path(os.path.realpath(folder)) if folder else None
        self._numbers: dict[str, int] = {}
        self._held: list[dict[int, str]] = []
        self.read: list[Path] = []
        self.notes: list[str] = []

    def add(self, source: SourceLine) -> int:
        """Note a line, and give its file's number."""
        number = self._numbers.setdefault(source.file, len(self._numbers))
        if number == len(self._held):
            self._held.append({})
        self._held[number][source.line] = source.text
        return number

    @property
    def names(self) -> list[str]:
        """Of the files, by number."""
        return list(self._numbers)

    def finish(self) -> list[Data]:
        """Each file's `name`, and the text of the `lines` that are known, by line number."""
        files = []
        for name, held in zip(self._numbers, self._held, strict=True):
            lines = self._whole_file(name, held) or {n: text for n, text in held.items() if text}
            shown = {n: _shown(lines[n]) for n in sorted(lines)}
            files.append({"name": one_line(name), "lines": shown})
        if self._folder and not self.read and not self.notes:
            self.notes.append("no source file of this program was found in the --source folder")
        elif files and not self._folder and not any(file["lines"] for file in files):
            self.notes.append("the trace has line numbers but no text; add it with --source DIR")
        return files

    def _whole_file(self, name: str, held: dict[int, str]) -> dict[int, str] | None:
        problem = None
        for path in self._candidates(name):
            if len(self.read) == MAX_SOURCE_FILES:
                problem = f"only {MAX_SOURCE_FILES} files are read"
                break
            try:
                text = read_bytes(path, MAX_SOURCE_BYTES).decode("utf-8-sig", "replace")
            except InputError as error:
                problem = str(error).removeprefix(f"{path}: ")
                continue
            lines = dict(enumerate(text.removesuffix("\n").split("\n"), 1))
            if all(n in lines and old.strip() in ("", lines[n].strip()) for n, old in held.items()):
                self.read.append(path)
                return lines
            problem = "it is not the text that was compiled"
        if problem:
            self.notes.append(f"{one_line(os.path.basename(name))} was left out: {problem}")
        return None

    def _candidates(self, name: str) -> Iterator[Path]:
        """The folder's files whose path ends as `name` does, the longest match first."""
        if self._folder is None or not name.isprintable():
            return
        parts = PurePosixPath(name.lstrip("/")).parts[-_MOST_PARTS:]
        for start in range(len(parts)):
            path = Path(os.path.realpath(self._folder.joinpath(*parts[start:])))
            is_allowed = path.is_relative_to(self._folder) and _SOURCE_SUFFIX.fullmatch(path.suffix)
            if is_allowed and os.path.isfile(path):
                yield path


def _shown(line: str) -> str:
    return one_line(line[:MAX_LINE_LENGTH].rstrip().expandtabs(4))
