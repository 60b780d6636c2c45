"""Images of programs and libraries, and which of them a process has where."""

from __future__ import annotations

import os
from bisect import bisect_right, insort
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from emu.instrument.context import Frame
from emu.instrument.image import Image, Inlined, Routine, Section, SourceLine
from emu.instrument.instruction import CALL
from emu.instrument.instrumentation import Instrumentation
from emu.instrument.regions import DataType, Region
from emu.loaders.elf.executable import Executable
from emu.loaders.elf.mangling import demangle
from emu.loaders.elf.reader import OBJECT, Elf, Symbol
from emu.native.arch.isa import Isa, NativeInstruction
from emu.native.engine.hooks.layout import EXECUTE, PAGE
from emu.native.engine.memory import Memory

if TYPE_CHECKING:
    from emu.loaders.dwarf.functions import Function
    from emu.loaders.dwarf.source import SourceMap

_first_address = attrgetter("addresses.start")


class _NativeRoutine(Routine):
    image: NativeImage

    def outline(self) -> tuple[list[int], list[int]]:
        return self.image.instruction_set.outline(self.image.read(self.pc, self.size), self.pc)


class NativeImage(Image):
    """Code at `addresses`, which `read` gives the bytes of."""

    indirect_functions: frozenset[int] = frozenset()  # the pc of each IFUNC's resolver

    def __init__(self, name: str, isa: Isa, addresses: range, read: Callable[[int, int], bytes]):
        super().__init__(name, isa.architecture, is_main=False)
        self.addresses, self.instruction_set, self.read = addresses, isa, read
        # The latest at each pc that ran, so that tools see one object in every run and process.
        self.shown: dict[int, NativeInstruction] = {}

    def decode(self, routine: Routine, code: bytes, pc: int) -> Iterator[NativeInstruction]:
        for address, raw, operation in self.instruction_set.decode(code, pc):
            target = operation.target
            callee = (
                self._names.get(target) if target is not None and operation.flow is CALL else None
            )
            yield NativeInstruction(routine, address, raw, operation, target, callee)

    @cached_property
    def _names(self) -> dict[int, str]:
        return {routine.pc: routine.name for routine in self.routines}

    def new_routine(self, name: str, pc: int, size: int, aliases: tuple[str, ...] = ()) -> Routine:
        return _NativeRoutine(self, name, pc, size, self._decode_routine, aliases)

    def _decode_routine(self, routine: Routine) -> list[NativeInstruction]:
        code = self.decode(routine, self.read(routine.pc, routine.size), routine.pc)
        shown = self.shown.get
        return [old if (old := shown(ins.pc)) and old.raw == ins.raw else ins for ins in code]


class FileImage(NativeImage):
    """A file loaded at `base`. It reads its symbols when they are first wanted."""

    def __init__(self, name: str, isa: Isa, file: Executable, base: int, is_main: bool) -> None:
        addresses = range(base + file.span.start, base + file.span.stop)
        super().__init__(name, isa, addresses, lambda pc, size: file.read(pc - base, size))
        self.file, self.base, self.is_main, self.source_at = file, base, is_main, self._source_at
        self.inlined_at = self._inlined_at
        del self.routines, self.sections

    @cached_property
    def sections(self) -> Sequence[Section]:  # type: ignore[override]
        from emu.loaders.dwarf.functions import code_areas

        return [Section(name, self.base + at, size) for name, at, size in code_areas(self.file)]

    @cached_property
    def routines(self) -> Sequence[Routine]:  # type: ignore[override]
        routines = {
            f.address: self.new_routine(f.name, self.base + f.address, f.size, f.aliases)
            for f in self._functions
        }
        for f in self._functions:
            if f.implementations:
                routines[f.address].implementations = [routines[at] for at in f.implementations]
        return list(routines.values())

    @cached_property
    def indirect_functions(self) -> frozenset[int]:  # type: ignore[override]
        return frozenset(self.base + f.address for f in self._functions if f.is_indirect)

    @cached_property
    def _functions(self) -> list[Function]:
        from emu.loaders.dwarf.functions import find_functions

        return find_functions(self.file, self.debug_file[0])

    @cached_property
    def debug_file(self) -> tuple[Elf, str]:
        from emu.loaders.elf.debug_files import debug_file

        return debug_file(self.file, self.name)

    @cached_property
    def dwarf(self) -> SourceMap:
        """It has the file's own addresses."""
        from emu.loaders.dwarf.source import SourceMap

        return SourceMap(*self.debug_file)

    def locate(self, address: int) -> Region:
        at = address - self.base
        index = bisect_right(self._variables, at, key=attrgetter("value"))
        for symbol in self._variables[index - 1 : index]:
            if at < symbol.value + symbol.size:
                name = demangle(symbol.name.partition("@")[0])
                return Region("global", name, at - symbol.value, DataType(symbol.size))
        return Region("file", os.path.basename(self.name), at)

    @cached_property
    def _variables(self) -> list[Symbol]:
        symbols = (*self.file.symbols, *self.file.dynamic_symbols)
        return sorted((s for s in symbols if s.kind == OBJECT and s.size), key=attrgetter("value"))

    @cached_property
    def has_lines(self) -> bool:  # type: ignore[override]
        return bool(self.debug_file[0].section_named(".debug_line"))

    def _source_at(self, pc: int) -> SourceLine | None:
        line = self.has_lines and self.dwarf.line_at(pc - self.base)
        return SourceLine(*line) if line else None

    def _inlined_at(self, pc: int) -> tuple[Inlined, ...]:
        if not self.has_lines:
            return ()
        return tuple(
            Inlined(name, *(SourceLine(*line) if line else None for line in lines))
            for name, *lines in self.dwarf.inlined_at(pc - self.base)
        )


def _copied(implemented: dict[int, list[Routine]]) -> dict[int, list[Routine]]:
    return {pc: [*served] for pc, served in implemented.items()}


def _page_name(pc: int) -> str:
    return f"sub_{pc & -PAGE:x}"


class Shelf:
    """The files that tools have been shown. It outlives processes, since their probes do too."""

    def __init__(self, instrumentation: Instrumentation) -> None:
        self.instrumentation = instrumentation
        self._images: dict[int, list[FileImage]] = {}  # by base
        self.holders: Counter[FileImage] = Counter()  # address spaces that have each

    def image(self, name: str, isa: Isa, file: Executable, base: int, is_main: bool) -> FileImage:
        for image in self._images.setdefault(base, []):
            if image.file.data == file.data:
                return image
        self._images[base].append(image := FileImage(name, isa, file, base, is_main))
        self.instrumentation.add_image(image, whole=False)
        return image

    def unload(self, image: FileImage) -> None:
        """One that no process has any more is shown again if it comes back.

        A debugger may go back to when one had it.
        """
        self.holders[image] -= 1
        if not (self.holders[image] or self.instrumentation.answers.is_debugged):
            del self.holders[image]
            self._images[image.base].remove(image)
            self.instrumentation.forget_image(image)


class SavedImages(NamedTuple):
    files: list[FileImage]
    implemented: dict[int, list[Routine]]


class Images:
    """Those of one address space."""

    def __init__(self, isa: Isa, shelf: Shelf) -> None:
        self._isa, self._shelf, self._instrumentation = isa, shelf, shelf.instrumentation
        self._files: list[FileImage] = []
        self._pages: dict[int, NativeImage] = {}  # of code that no file's sections hold
        self.implemented: dict[int, list[Routine]] = {}  # IFUNCs, by the code that they chose
        self.on_removal: Callable[[range], object] = lambda addresses: None

    def inherit(self, parent: Images) -> None:
        """After a fork. Each side may rewrite its generated code, so that is shown again."""
        self.restore(parent.save())
        self._shelf.holders.update(self._files)

    def save(self) -> SavedImages:
        return SavedImages([*self._files], _copied(self.implemented))

    def restore(self, saved: SavedImages) -> None:
        for image in {*self._files} ^ {*saved.files}:
            self.on_removal(image.addresses)
        self._files = [*saved.files]
        self.implemented.clear()
        self.implemented.update(_copied(saved.implemented))

    def add_file(self, name: str, file: Executable, base: int, is_main: bool = False) -> None:
        image = self._shelf.image(name, self._isa, file, base, is_main)
        start, stop = image.addresses.start, image.addresses.stop
        if image in self._files:
            return
        for other in (*self._files, *self._pages.values()):
            if other.addresses.start < stop and start < other.addresses.stop:
                self._remove(other)
        insort(self._files, image, key=_first_address)
        self._shelf.holders[image] += 1

    def close(self) -> None:
        self._shelf.holders.subtract(self._files)
        while self._pages:
            self._instrumentation.forget_image(self._pages.popitem()[1])

    def locate(self, address: int) -> Region | None:
        return next((f.locate(address) for f in self._files if address in f.addresses), None)

    def frame_at(self, pc: int, memory: Memory) -> Frame:
        if routine := self._file_routine(pc):
            return Frame(
                routine.name, pc, routine.image.source_at(pc), routine.image.inlined_at(pc)
            )
        return Frame(_page_name(pc) if memory.permissions(pc) & EXECUTE else "no code", pc)

    def routine_at(self, pc: int, memory: Memory) -> Routine:
        """A page of generated code becomes an image with one routine."""
        if routine := self._file_routine(pc):
            return routine
        start = pc & -PAGE
        if start in self._pages:
            return self._pages[start].routines[0]
        code, addresses = memory.peek(start, PAGE), range(start, start + PAGE)
        image = NativeImage("[generated]", self._isa, addresses, lambda pc, size: code)
        image.sections = [Section("code", start, PAGE)]
        image.set_routines([image.new_routine(_page_name(pc), start, PAGE)])
        self._pages[start] = image
        self._instrumentation.add_image(image, whole=False)
        return image.routines[0]

    def starts_routine(self, pc: int) -> bool:
        routine = self._file_routine(pc)
        return routine is not None and routine.pc == pc

    def note_unmapping(self, addresses: range) -> None:
        for image in list(self._files):
            if image.addresses.start in addresses and image.addresses[-1] in addresses:
                self._remove(image)

    def _file_routine(self, pc: int) -> Routine | None:
        at = bisect_right(self._files, pc, key=_first_address) - 1
        return self._files[at].routine_at(pc) if at >= 0 else None

    def _remove(self, image: NativeImage) -> None:
        if isinstance(image, FileImage):
            self._files.remove(image)
            self._shelf.unload(image)
            for pc in [pc for pc in self.implemented if pc in image.addresses]:
                del self.implemented[pc]
        else:
            del self._pages[image.addresses.start]
            self._instrumentation.forget_image(image)
        self.on_removal(image.addresses)
