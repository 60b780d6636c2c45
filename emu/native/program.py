"""A Linux program, loaded but not running."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from emu.errors import UsageError, naming
from emu.instrument.guest import Host, Machine, Program
from emu.loaders.elf import executable
from emu.loaders.elf.executable import Executable
from emu.native.engine.images import FileImage
from emu.native.linux.state.isas import isa_named
from emu.native.options import OPTIONS

_FLAGS = (("r", executable.READ), ("w", executable.WRITE), ("x", executable.EXECUTE))


class NativeProgram(Program):
    """Its `image` has the file's own addresses; a process shows tools one that is relocated."""

    image: FileImage
    kind = "a Linux program"
    options = OPTIONS
    owns_standard_streams = True

    def __init__(
        self, data: bytes, name: str, isa: str | None, script: Sequence[bytes] = ()
    ) -> None:
        """For a script, this is its interpreter, and `script` the first of its arguments."""
        with naming(name):
            self.file = Executable(data)
        if isa not in (None, self.file.isa):
            raise UsageError(f"{name}: is a program for {self.file.isa}, not {isa}")
        self.data, self.isa, self._script = data, isa, script
        self.image = FileImage(name, isa_named(self.file.isa), self.file, 0, is_main=True)
        self.entry_points = [os.path.basename(name)]

    def start(self, host: Host, **settings: Any) -> Machine:
        from emu.native.machine import NativeMachine

        return NativeMachine(self.image, self._script, host, **settings)

    def describe(self) -> dict[str, Any]:
        file, interpreter = self.file, self.file.interpreter
        return {
            "isa": file.isa,
            "position_independent": file.is_movable,
            "interpreter": interpreter and os.fsdecode(interpreter),
            "entry": file.entry,
            "symbols": bool(file.symbols),
            "source_lines": bool(self.image.debug_file[0].section_named(".debug_line")),
            "routines": len(self.image.routines),
            "segments": [
                {
                    "pc": segment.address,
                    "size": segment.size,
                    "access": "".join(c if segment.flags & bit else "-" for c, bit in _FLAGS),
                }
                for segment in file.loads
            ],
            "code": [section._asdict() for section in self.image.sections],
            "imports": sorted({s.name for s in file.dynamic_symbols if s.name and not s.section}),
        }
