"""A loaded shader, or an archive's shaders."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from emu.agx.analysis.layout import lay_out
from emu.agx.analysis.routines import ShaderRoutine, Storage
from emu.agx.encodings.forms import Encoding
from emu.agx.encodings.meanings import Kind
from emu.agx.encodings.values import GENERAL_REGISTERS, LANES, READABLE
from emu.agx.execute.machine import ShaderMachine
from emu.agx.options import OPTIONS
from emu.errors import InputError
from emu.instrument.guest import Host, Machine, Program
from emu.instrument.image import Architecture, Image, Routine, Section
from emu.loaders.metal.archive import Stage

_GENERAL = [f"r{number}" for number in range(GENERAL_REGISTERS)]
_REGISTERS = tuple(whole + half for whole in _GENERAL for half in ("", "l", "h"))
_HALVES = tuple((f"{whole}l", f"{whole}h") for whole in _GENERAL)


class ShaderProgram(Program):
    """Stages lie end to end. Each is an entry point, whose walk takes in its constant program."""

    kind = "an Apple GPU shader"
    options = OPTIONS

    def __init__(
        self,
        data: bytes,
        name: str,
        stages: Sequence[Stage],
        encoding: Encoding,
        notes: Sequence[str],
    ) -> None:
        self.data, self.isa, self.encoding = data, encoding.name, encoding
        self.listing_header = (f".isa {encoding.name}",)
        self.routines: list[ShaderRoutine] = []
        self.walks: dict[str, list[ShaderRoutine]] = {}
        self.problems: dict[str, str] = {}
        sections, pc = [], 0
        for stage in stages:
            sections.append(Section(stage.name, pc, len(stage.code)))
            pc += len(stage.code)
        architecture = Architecture(
            encoding.name,
            _REGISTERS,
            frozenset(READABLE),
            has_values=False,
            lanes=LANES,
            routines_nest=True,
            registers_start_undefined=True,
            has_clauses=True,
            replacement_refusal=lambda ins, code: (
                "change a shader's code with `emu dis` and `emu asm`"
            ),
            halves=_HALVES,
        )
        self.image, storage = Image(name, architecture, sections), Storage()
        for stage, section in zip(stages, sections, strict=True):
            layout = lay_out(stage.code, section.pc, stage.symbols, encoding)
            prefix = f"{stage.name}." if len(stages) > 1 else ""
            routines = [
                ShaderRoutine(self.image, prefix + piece.name, piece, storage)
                for piece in layout.pieces
            ]
            programs = [
                r for r, p in zip(routines, layout.pieces, strict=True) if not p.is_function
            ]
            self.walks[stage.name] = programs or routines[:1]
            self.routines += routines
            if layout.problem:
                self.problems[stage.name] = f"{layout.problem}, as {encoding.name}"
        self.image.set_routines(self.routines)
        self.entry_points = list(self.walks)
        self.notes = [*notes, *(f"{p}; the rest is shown as data" for p in self.problems.values())]

    def raw_rows(self, routine: Routine) -> Iterator[tuple[int, bytes, str]]:
        assert isinstance(routine, ShaderRoutine)
        return routine.framing.raw_rows(routine.indices)

    def find_entry_point(self, name: str | None) -> str:
        """A stage can also be named by its main routine."""
        by_routine = {walk[-1].name: stage for stage, walk in self.walks.items()}
        return super().find_entry_point(by_routine.get(name or "", name))

    def start(self, host: Host, **settings: Any) -> Machine:
        for problem in self.problems.values():
            raise InputError(f"{self.image.name}: the shader stops framing: {problem}")
        return ShaderMachine(host, self.image, self.walks, **settings)

    def describe(self) -> dict[str, Any]:
        forms = [one.form for routine in self.routines for one in routine.code]
        forms = [form for form in forms if form.kind is not Kind.DATA]
        return {
            "encoding": self.encoding.name,
            "chips": self.encoding.chips,
            "instructions": len(forms),
            "known": sum(form.known for form in forms),
            "evidence": dict(Counter(f.evidence.name.lower() for f in forms if f.known)),
            "memory_accesses": dict(Counter(form.space for form in forms if form.space)),
            "stages": [{"name": s.name, "pc": s.pc, "bytes": s.size} for s in self.image.sections],
        }

    def analyses(self) -> dict[str, dict[str, Any]]:
        return {routine.name: _analyse(routine) for routine in self.routines}


def _analyse(routine: ShaderRoutine) -> dict[str, Any]:
    regions = [region for some in routine.regions.values() for region in some]
    styles = Counter(region["style"] for region in regions)
    clauses = []
    for number, members in groupby(routine.instructions, lambda ins: ins.details["clause"]):
        first, *rest = members
        clauses.append(
            {
                "clause": number,
                "pc": first.pc,
                "instructions": 1 + len(rest),
                "mask_depth": first.details["mask_depth"],
                "waits": first.details["waits"],
                "last": (first, *rest)[-1].mnemonic,
            }
        )
    return {
        "known_share": round(sum(ins.known for ins in routine.instructions) / len(routine.code), 4),
        "clauses": clauses,
        "mask_regions": regions,
        "control_flow": {
            "selects": sum(one.form.kind is Kind.SELECT for one in routine.code),
            "predicated_regions": styles["predicated"],
            "branching_regions": styles["branching"],
        },
        "dependencies": [
            {"from": writer, "to": ins.pc, "register": register}
            for ins in routine.instructions
            for writer, register in ins.details["depends_on"]
        ],
    }
