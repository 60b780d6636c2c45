"""The code that a kernel has loaded."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from emu.ebpf.isa.decoder import Decoded
from emu.ebpf.isa.table import FRAME_BYTES, SLOT
from emu.ebpf.runtime import cells
from emu.ebpf.runtime.code import Code
from emu.ebpf.runtime.data import Data, Models
from emu.ebpf.runtime.links import Links
from emu.ebpf.runtime.linux import Linux
from emu.ebpf.runtime.memory import MAX_OBJECT_BYTES, Memory, Space
from emu.ebpf.runtime.pointers import Provenance
from emu.ebpf.runtime.program_types import TYPES, ProgramType
from emu.errors import InputError, UsageError
from emu.instrument.image import Instruction, Routine
from emu.jit import Record, compiled, grown, u8, u64

if TYPE_CHECKING:
    from emu.loaders.btf.reader import Btf


class LoadedProgram:
    """Code with its data and links. Any of its functions can be run, as a program of some type."""

    transient = ("pointers",)

    def __init__(
        self, code: Code, data: Data, links: Links, type: ProgramType | None, linux: Linux
    ) -> None:
        self.code, self.data, self.links, self._type = code, data, links, type
        self.btf, self._linux = code.source.btf, linux

    @cached_property
    def pointers(self) -> Provenance:
        types = {name: self.known_type(name) for name in self.code.entry_points}
        typed = {name for name, type in types.items() if type and type.has_typed_pointers}
        return Provenance(self.code, self.links, typed)

    def known_type(self, name: str) -> ProgramType | None:
        if self._type and self._linux.has_old_rules:
            return self._type
        return self.code.type_of(name, self._type)

    def assumptions(self, name: str) -> Iterator[str]:
        """What the report should say of a run of this function."""
        yield from self.data.guesses()
        if self._type and (own := self.type_of(name)) != self._type:
            yield f"the object says that {name} is of type {own.name}, so --type does not apply"

    def type_of(self, name: str) -> ProgramType:
        if found := self.known_type(name):
            return found
        raise UsageError(
            f"neither its section ({self.code.functions[name].section}) nor BTF tells the "
            f"type of {name}; give --type: {', '.join(TYPES)}"
        )


class Programs(Record):
    """Each has its own range of pcs, and a function's address is `code_address` plus its pc."""

    code_address: u64
    _starts_routine: memoryview  # by slot

    def __init__(self, memory: Memory, linux: Linux) -> None:
        self._memory, self._linux = memory, linux
        self._stacks: dict[int, Space] = {}  # by the size of their frames, which lie by depth
        self._frame_sizes: dict[int, int] = {}  # by the routine's pc
        self._add_stack(FRAME_BYTES)
        self.code_address = memory.allocate("the program's code", 0).first
        self.loaded: list[LoadedProgram] = []
        self.routines: dict[int, Routine] = {}
        self._starts = [0]  # of each one's pcs, and of the next one's

    @property
    def own_btf(self) -> Btf | None:
        """Of the first program that has any."""
        return next((program.btf for program in self.loaded if program.btf), None)

    @property
    def kernel_btf(self) -> Btf | None:
        return self._linux.btf or self.own_btf

    def add(self, code: Code, type: ProgramType | None, models: Models) -> LoadedProgram:
        code.check()
        if (start := self._starts[-1]) + code.size > MAX_OBJECT_BYTES:
            raise InputError(f"{code.image.name}: past the limit of 255 MiB of loaded code")
        code = code.moved(start) if start else code
        data = Data(self._memory, code.source, self._linux, models)
        links = Links(code, data, self.code_address, self._linux.btf)
        self._frame_sizes |= {} if self._linux.has_old_rules else code.frame_sizes
        for size in sorted({*self._frame_sizes.values()} - self._stacks.keys()):
            self._add_stack(size)
        self.loaded.append(program := LoadedProgram(code, data, links, type, self._linux))
        self._starts.append(start + code.size)
        self.routines.update((routine.pc, routine) for routine in code.image.routines)
        self._starts_routine = grown(self._starts_routine, u8, self._starts[-1] // SLOT + 1)
        for routine in code.image.routines:
            self._starts_routine[routine.pc // SLOT] = 1
        return program

    def stack_of(self, routine: Routine) -> Space:
        return self._stacks[self._frame_sizes.get(routine.pc, FRAME_BYTES)]

    def is_stack(self, space: Space) -> bool:
        return space in self._stacks.values()

    def _add_stack(self, size: int) -> None:
        self._stacks[size] = self._memory.allocate(
            "stack frame {}".format, size, cells.STACK_FRAMES
        )

    @compiled
    def is_routine(self, pc: int) -> bool:
        slots = self._starts_routine
        return not pc % SLOT and 0 <= pc // SLOT < len(slots) and slots[pc // SLOT] != 0

    def at(self, pc: int) -> LoadedProgram:
        return self.loaded[bisect_right(self._starts, pc) - 1]

    def instruction_at(self, site: int) -> Instruction:
        ins = self.at(site).code.image.instruction_at(site & ~cells.PHASE_MASK)
        assert ins is not None
        return ins

    def operation(self, ins: Instruction) -> Decoded:
        return self.at(ins.pc).links.operation(ins)
