"""The text of a program's source files."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from emu.instrument.image import Image, SourceLine
from emu.views.sources import Sources


class SourceFile(NamedTuple):
    path: Path | None  # None if it is gone or has changed; `lines` are then those in the object
    lines: dict[int, str]


def read_source(line: SourceLine, images: Sequence[Image]) -> SourceFile:
    """It is looked for here, beside the program, and where it was built."""
    own = (ins.source for image in images if line.text for ins in image.instructions)
    held = [line, *(each for each in own if each and each.file == line.file)]
    for folder in (os.curdir, os.path.dirname(images[0].name), os.sep):
        sources = Sources(folder)
        for each in held:
            sources.add(each)
        lines = sources.finish()[0]["lines"]
        if sources.read:
            return SourceFile(sources.read[0], lines)
    return SourceFile(None, lines)
