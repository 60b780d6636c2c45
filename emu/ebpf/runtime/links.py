"""Linking: giving each relocation its address, value or reason for having none."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from emu.ebpf.isa.decoder import Decoded, decode
from emu.ebpf.isa.integers import WORD
from emu.ebpf.isa.table import CONSTANT, WIDE_LOAD
from emu.ebpf.runtime.code import Code
from emu.ebpf.runtime.data import Data
from emu.errors import InputError, unknown_name
from emu.instrument.image import Instruction
from emu.instrument.instruction import Flow
from emu.loaders.bpf.specs import Reference, Referent

if TYPE_CHECKING:
    from emu.loaders.btf.reader import Btf


class Links:
    """The image keeps the file's bytes; this says what runs in their place."""

    def __init__(self, code: Code, data: Data, code_address: int, target_btf: Btf | None) -> None:
        self._source, self._image, self._problems = code.source, code.image, code.problems
        self._data, self._code_address = data, code_address
        self.is_bound = False
        self._patched: dict[int, Decoded] = {}
        self.maps: dict[str, int] = {}  # handles, by the names that the code has for them
        # By pc, the reason and the kind of each fault that waits for its instruction to run.
        self.faults = {pc: (problem, "instruction") for pc, problem in code.problems.items()}
        if code.source.core_relocations:
            self._relocate_types(target_btf)

    def bind(self, maps: Mapping[str, int]) -> None:
        self.maps, self.is_bound = dict(maps), True
        self.link()
        for section in self._source.data:
            for offset, reference in section.pointers:
                self._link_pointer(section.name, offset, reference)

    def operation(self, ins: Instruction) -> Decoded:
        operation = self._patched.get(ins.pc, ins.operation)
        assert isinstance(operation, Decoded)
        return operation

    def link(self) -> None:
        """Run again when an extern gains a value."""
        for pc, reference in self._source.references.items() if self.is_bound else ():
            ins = self._image.instruction_at(pc)
            # Some compilers mark the load as a map's, which a loader would overwrite.
            if ins is None or ins.raw[0] != WIDE_LOAD or pc in self._problems:
                continue
            address = self._address(reference)
            if address is None:
                name = reference.name
                reason = f"the extern {name} has no value; give it one: --set {name}=..."
                self.faults[pc] = reason, "relocation"
            else:
                self.faults.pop(pc, None)
                self._patched[pc] = Decoded(CONSTANT, self.operation(ins).dst, 0, 0, address & WORD)

    def _address(self, reference: Reference) -> int | None:
        match reference.referent:
            case Referent.MAP:
                if reference.name not in self.maps:
                    raise InputError(unknown_name("map", reference.name, self.maps))
                return self.maps[reference.name]
            case Referent.FUNCTION:
                return self._code_address + reference.offset
            case Referent.DATA:
                return self._data.addresses[reference.name] + reference.offset
        address = self._data.extern_address(reference.name)
        return address + reference.offset if address else address

    def _link_pointer(self, section: str, offset: int, reference: Reference) -> None:
        address = self._address(reference)
        if address is None:
            what = f"the extern {reference.name} (it has no value)"
            address = self._data.memory.allocate(what, 0).first
        slot = self._data.sections[section].storage[offset : offset + 8]
        slot[:] = (address & WORD).to_bytes(8, "little")[: len(slot)]

    def _relocate_types(self, target: Btf | None) -> None:
        from emu.loaders.core import relocations as core

        assert self._source.btf is not None
        patches = core.resolve(self._source.core_relocations, self._source.btf, target)
        for pc, patch in patches.items():
            if (ins := self._image.instruction_at(pc)) is None:
                raise InputError(f"a CO-RE relocation at {pc:#x} is on no instruction")
            if pc in self._problems:
                continue
            try:
                patched = decode(core.apply_patch(ins.raw, patch))
            except core.Unresolved as reason:
                self.faults[pc] = str(reason), "relocation"
                continue
            if not isinstance(patched, Decoded) or patched.flow is not Flow.NEXT:
                raise InputError(f"a CO-RE relocation at {pc:#x} makes no valid instruction")
            self._patched[pc] = patched
