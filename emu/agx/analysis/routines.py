"""Decoded code as the routines and instructions that tools see."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from emu.agx.analysis import structure
from emu.agx.analysis.layout import Piece
from emu.agx.encodings import text
from emu.agx.encodings.forms import Decoded
from emu.agx.encodings.meanings import JUMP_KINDS, MASK_KINDS, STAGED, Kind
from emu.agx.encodings.operands import Role
from emu.agx.encodings.values import Integer, Register, slots_in
from emu.instrument.image import Image, Instruction, Routine
from emu.instrument.instruction import Flow, Operand, Operation

RESULT_REGISTER = "r10"
_FLOWS = {
    Kind.JUMP_ANY: Flow.BRANCH,
    Kind.JUMP_NONE: Flow.BRANCH,
    Kind.CALL: Flow.CALL,
    Kind.RETURN: Flow.RETURN,
    Kind.END: Flow.HALT,
    Kind.DATA: Flow.HALT,
}


class Storage:
    """Names registers so that two names never overlap.

    A register is `r3`, unless the image uses one of its halves alone. Then it is `r3l` and `r3h`
    everywhere, and an access to all of it lists both.
    """

    def __init__(self) -> None:
        self.routines: list[ShaderRoutine] = []

    @cached_property
    def halved(self) -> Mapping[str, tuple[str, str]]:
        code = (one for routine in self.routines for one in routine.code)
        registers = (value for one in code for value in one.values if isinstance(value, Register))
        wholes = {whole for register in registers for whole in register.halved}
        return {whole: (f"{whole}l", f"{whole}h") for whole in wholes}

    def names(self, used: Iterable[str]) -> tuple[str, ...]:
        halved = self.halved
        return tuple(dict.fromkeys(part for name in used for part in halved.get(name, (name,))))


class ShaderRoutine(Routine):
    def __init__(self, image: Image, name: str, piece: Piece, storage: Storage) -> None:
        self.framing, self.indices = piece.framing, piece.indices
        self.storage, self.is_called = storage, piece.is_called
        # The pc of each instruction, and then that of the routine's end.
        self.starts = piece.framing.starts[piece.indices.start : piece.indices.stop + 1]
        size = self.starts[-1] - self.starts[0]
        super().__init__(image, name, self.starts[0], size, lambda _: self._build())
        storage.routines.append(self)

    @cached_property
    def code(self) -> Sequence[Decoded]:
        return list(map(self.framing.decode, self.indices))

    def distant(self, index: int) -> int | None:
        """The address that a jump or call names, whether or not code is there."""
        distance = self.code[index].number(Role.TARGET)
        return None if distance is None else self.starts[index] + distance

    @cached_property
    def targets(self) -> dict[int, int]:
        """By index, the jumps that land on an instruction of this routine."""
        found = {}
        for index, decoded in enumerate(self.code):
            if decoded.form.kind in JUMP_KINDS and (pc := self.distant(index)) is not None:
                landing = bisect_left(self.starts, pc)
                if landing < len(self.code) and self.starts[landing] == pc:
                    found[index] = landing
        return found

    @cached_property
    def masks(self) -> structure.Masks:
        """A routine that is called runs under its caller's mask."""
        return structure.Masks(self.code, self.targets, int(self.is_called))

    @cached_property
    def clauses(self) -> list[int]:
        return structure.clauses(self.code, self.targets)

    @cached_property
    def dependencies(self) -> list[list[tuple[int, str]]]:
        effects = [
            ([name for name in ins.reads if name != "exec"], ins.writes, decoded.form.merges)
            for ins, decoded in zip(self.instructions, self.code, strict=True)
        ]
        return structure.dependencies(effects, self.masks.regions)

    @cached_property
    def _written(self) -> dict[str, None]:
        results = ((*one.storage(Role.RESULT), *one.form.writes) for one in self.code)
        return dict.fromkeys(name for names in results for name in names)

    @cached_property
    def uniforms_written(self) -> tuple[str, ...]:
        return tuple(name for name in self._written if name.startswith("u"))

    @cached_property
    def handed_on(self) -> dict[Kind, tuple[str, ...]]:
        """What outlives the routine, and so counts as read by its last instruction."""
        kept = tuple(name for name in self._written if name in ("exec", "state"))
        is_staging = any(one.form.reads == STAGED for one in self.code)
        returned = tuple(name for name in self._written if name.rstrip("lh") == RESULT_REGISTER)
        return {
            Kind.END: kept if is_staging else kept + self.uniforms_written,
            Kind.RETURN: kept + returned,
        }

    @cached_property
    def regions(self) -> dict[int, list[dict[str, Any]]]:
        """By the index of their first instruction."""
        found: dict[int, list[dict[str, Any]]] = {}
        for region in self.masks.regions:
            found.setdefault(region.start, []).append(region.as_data(self.starts.__getitem__))
        return found

    def _build(self) -> list[Instruction]:
        instructions: list[Instruction] = []
        for index, decoded in enumerate(self.code):
            raw = self.framing.raws[self.indices[index]]
            operation = ShaderOperation(self, index)
            instructions.append(ShaderInstruction(self, self.starts[index], raw, operation))
            if decoded.form.kind is Kind.CALL:
                self._link(instructions[-1], self.distant(index) or 0)
        for index, landing in self.targets.items():
            instructions[index].target = self.starts[landing]
        return instructions

    def _link(self, call: Instruction, pc: int) -> None:
        callee = self.image.routine_at(pc)
        if callee is not None and callee.pc == pc:
            call.target, call.callee = pc, callee.name
        else:  # the callee is not in the file, so nothing is known of what the call does
            call.operation.flow, call.operation.known = Flow.HELPER, False


class ShaderOperation(Operation):
    """Each instruction has its own, since the mask around it decides what it kills."""

    def __init__(self, routine: ShaderRoutine, index: int) -> None:
        self.routine, self.index = routine, index
        self.decoded = routine.code[index]
        form = self.decoded.form
        self.mnemonic, self.known = form.mnemonic, form.known
        self.flow = _FLOWS.get(form.kind, Flow.NEXT)

    @cached_property
    def text(self) -> str:  # type: ignore[override]
        return text.spell(self.decoded)

    @cached_property
    def raw_text(self) -> str:  # type: ignore[override]
        return text.spell(self.decoded, with_size=True)

    @cached_property
    def reads(self) -> tuple[str, ...]:  # type: ignore[override]
        form, routine = self.decoded.form, self.routine
        implied = routine.uniforms_written if form.reads == STAGED else form.reads
        if form.kind in (Kind.END, Kind.RETURN):
            implied = routine.handed_on[form.kind]
        return routine.storage.names([*self.decoded.storage(Role.SOURCE), *implied])

    @cached_property
    def writes(self) -> tuple[str, ...]:  # type: ignore[override]
        used = self.decoded.storage(Role.RESULT)
        return self.routine.storage.names([*used, *self.decoded.form.writes])

    @cached_property
    def kills(self) -> tuple[str, ...]:  # type: ignore[override]
        """Uniforms are left out: what reads them may be the texture unit, or a later stage."""
        if self.mask_depth or self.decoded.form.merges:
            return ()
        return tuple(name for name in self.writes if name.startswith(("r", "flag")))

    @cached_property
    def is_load(self) -> bool:  # type: ignore[override]
        return self.decoded.form.kind in (Kind.LOAD, Kind.ATOMIC)

    @cached_property
    def is_store(self) -> bool:  # type: ignore[override]
        return self.decoded.form.kind in (Kind.STORE, Kind.ATOMIC)

    @cached_property
    def is_predicated(self) -> bool:  # type: ignore[override]
        kind = self.decoded.form.kind
        is_control = kind in MASK_KINDS or self.flow is not Flow.NEXT
        return kind is Kind.SELECT or (self.mask_depth > 0 and not is_control)

    @property
    def mask_depth(self) -> int:
        return self.routine.masks.depths[self.index]

    @cached_property
    def details(self) -> Mapping[str, Any]:  # type: ignore[override]
        routine, index, form = self.routine, self.index, self.decoded.form
        return {
            "kind": form.kind.name.lower(),
            "clause": routine.clauses[index],
            "mask_depth": self.mask_depth,
            "regions": routine.regions.get(index, []),
            "depends_on": [[routine.starts[at], name] for at, name in routine.dependencies[index]],
            "space": form.space,
            "waits": slots_in(self.decoded.number(Role.WAIT) or 0),
            "slot": self.decoded.number(Role.SLOT),
            "evidence": form.evidence.name.lower() if form.known else None,
        }

    def list_operands(self) -> tuple[Operand, ...]:
        """Registers and whole numbers; its options are in the text alone."""
        return tuple(
            Operand("register", value.text)
            if isinstance(value, Register)
            else Operand("immediate", value=value.number)
            for value in self.decoded.values
            if isinstance(value, Register | Integer)
        )


class ShaderInstruction(Instruction):
    __slots__ = ()
    operation: ShaderOperation
    routine: ShaderRoutine

    @property
    def clean_text(self) -> str:
        return text.spell_exactly(self.operation.decoded, self.routine.framing.encoding)

    def text_with_label(self, label: str) -> str:
        return text.spell_exactly(self.operation.decoded, self.routine.framing.encoding, label)

    @property
    def comment(self) -> str:
        meaning = self.operation.decoded.form.meaning
        return meaning.summary if self.known else "its effects are not established"
