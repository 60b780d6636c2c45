"""Where things go in an address space."""

from emu.errors import InputError
from emu.loaders.elf.executable import Executable
from emu.native.engine.hooks.layout import MAX_ADDRESS, PAGE
from emu.native.engine.regions import LOWEST_ADDRESS, page_down, page_up

STACK_BYTES = 8 << 20

_STACK_ROOM = 128 << 20
_PROGRAM_ROOM, _PROGRAMS = 1 << 32, 256  # each has its heap in its room


class Layout:
    """As Linux's with no randomising, but that tools know code by its address. So in one run, a
    program or library has the same place in every process, and where it can, one of its own."""

    end, first_program = MAX_ADDRESS, 0x555555554000
    library_top: int | None = 0x7F0000000000
    follows_linux = True  # in sharing files, refusing memory, and what a program starts with

    def __init__(self) -> None:
        self.stack_top = self.end - 16 * PAGE
        self.mappings_top = self.stack_top - _STACK_ROOM
        self.largest_stack = _STACK_ROOM - (1 << 20)
        self.restorer = self.stack_top + PAGE
        self._programs: dict[bytes, int] = {}
        self._libraries: dict[tuple[bytes, int], int] = {}

    def program_base(self, file: Executable) -> int:
        base = 0
        if file.is_movable:
            index = self._programs.setdefault(file.data, len(self._programs))
            base = (
                self.first_program + index % _PROGRAMS * _PROGRAM_ROOM - page_down(file.span.start)
            )
        start, stop = base + file.span.start, base + file.span.stop
        if base < 0 or start < LOWEST_ADDRESS or stop > self.mappings_top:
            raise InputError("its segments lie outside the 128 TiB that a guest has")
        return base

    def library_place(self, path: bytes, size: int) -> int:
        """0 if it has none."""
        if self.library_top is None or size > _PROGRAM_ROOM:
            return 0
        if (path, size) not in self._libraries:
            self.library_top = self._libraries[path, size] = self.library_top - page_up(size)
        return self._libraries[path, size]
