"""A session's objects, loaded into one kernel."""

from collections.abc import Callable, Collection, Mapping

from emu.ebpf.api.names import Names
from emu.ebpf.kernel.kernel import Kernel
from emu.ebpf.kernel.objects import load_object
from emu.ebpf.maps.kinds import completed
from emu.ebpf.runtime.code import Code
from emu.ebpf.runtime.program_types import ProgramType
from emu.ebpf.runtime.programs import LoadedProgram
from emu.errors import InputError, UsageError, naming, unknown_name
from emu.loaders.bpf.specs import MapSpec

_MUST_AGREE = ("type", "key_size", "value_size", "max_entries", "flags", "extra")  # as in libbpf


class Objects:
    """Maps of one name are one map if they are pinned, or are among `share`."""

    def __init__(
        self,
        kernel: Kernel,
        codes: Mapping[str, Code],
        functions: Names,
        find_entry_point: Callable[[str], str],
        type: ProgramType | None,
        share: Collection[str],
    ) -> None:
        self.functions, self._find_entry_point = functions, find_entry_point
        self._routines = kernel.programs.routines
        specs = {(label, s.name): s for label, code in codes.items() for s in code.source.maps}
        for name in share:
            if name not in (declared := {name for _, name in specs}):
                raise UsageError(f"--share: {unknown_name('map', name, declared)}")
        common = {place for place, spec in specs.items() if spec.is_pinned or spec.name in share}
        self.map_names = Names(
            {label: [spec.name for spec in code.source.maps] for label, code in codes.items()},
            common,
        )
        self.programs: dict[str, LoadedProgram] = {}
        for label, code in codes.items():
            names = {spec.name: self.map_names.of[label, spec.name] for spec in code.source.maps}
            made = kernel.maps.by_name
            shared = {name: made[listed] for name, listed in names.items() if listed in made}
            with naming(code.image.name):
                for name, map_ in shared.items():
                    _check_agreement(map_.spec, specs[label, name])
            self.programs[label] = load_object(kernel, code, type, shared, names)
        if apart := {name for (_, name), listed in self.map_names.of.items() if listed != name}:
            kernel.output.note(
                f"each object has its own {', '.join(sorted(apart))}; to make one map, give --share"
            )

    def find(self, name: str) -> tuple[LoadedProgram, str]:
        """A function's object, and its name there."""
        places = self.functions.places
        label, own = places.get(name) or places[self._find_entry_point(name)]
        return self.programs[label], own

    def pc_of(self, name: str) -> int:
        program, own = self.find(name)
        return program.code.functions[own].pc

    def name_at(self, pc: int) -> str:
        listed = (
            self.functions.of[label, routine.name]
            for label, program in self.programs.items()
            if (routine := program.code.image.routine_at(pc))
        )
        return next(listed, None) or self._routines[pc].name  # one that bpf() has loaded


def _check_agreement(made: MapSpec, declared: MapSpec) -> None:
    for field in _MUST_AGREE:
        if (had := getattr(made, field)) != (wanted := getattr(completed(declared), field)):
            raise InputError(
                f"map {made.name} is shared, but has {field} {wanted} here "
                f"and {had} in an earlier object"
            )
