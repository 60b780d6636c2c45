"""Valgrind's callgrind format, for callgrind_annotate and KCachegrind."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from emu import Instruction, Routine, SourceLine, open_output
from emu.tools.formats.output import one_line

_HEADER = "# callgrind format\nversion: 1\ncreator: emu\npositions: instr line\nevents: Ir\n"


class Costs(NamedTuple):
    own: Counter[Instruction]
    calls: Counter[tuple[Instruction, Routine]]
    of_calls: Counter[tuple[Instruction, Routine]]


class _Names(dict[str, int]):
    """Numbers names, as the format allows; a name that starts with a bracket needs it."""

    def __call__(self, name: str) -> str:
        if name in self:
            return f"({self[name]})"
        self[name] = len(self) + 1
        return f"({len(self)}) {one_line(name)}"


def write_callgrind(parts: Iterable[Costs], path: str) -> None:
    total = Costs(*(sum(counters, Counter()) for counters in zip(*parts, strict=True)))
    with open_output(path) as file:
        file.write(_HEADER)
        file.writelines(f"{record}\n" for record in _records(total))


def _records(costs: Costs) -> Iterator[str]:
    objects, files, functions = _Names(), _Names(), _Names()
    callees = defaultdict(list)
    for ins, callee in sorted(costs.calls, key=lambda call: call[1].pc):
        callees[ins.pc].append((callee, costs.calls[ins, callee], costs.of_calls[ins, callee]))
    routine, file = None, ""
    yield f"summary: {costs.own.total()}"
    for ins in sorted(costs.own, key=lambda ins: ins.pc):
        if ins.routine is not routine:
            routine, file = ins.routine, _file(ins.routine.source)
            yield f"\nob={objects(routine.image.name)}"
            yield from (f"fl={files(file)}", f"fn={functions(routine.name)}")
        if (source := ins.source) and source.file != file:
            file = source.file
            yield f"fi={files(file)}"
        position = _position(ins.pc - ins.routine.image.base, source)
        yield f"{position} {costs.own[ins]}"
        for callee, count, cost in callees[ins.pc]:
            yield f"cob={objects(callee.image.name)}"
            yield from (f"cfi={files(_file(callee.source))}", f"cfn={functions(callee.name)}")
            yield f"calls={count} {_position(callee.pc - callee.image.base, callee.source)}"
            yield f"{position} {cost}"


def _file(source: SourceLine | None) -> str:
    return source.file if source else "???"


def _position(address: int, source: SourceLine | None) -> str:
    return f"{address:#x} {source.line if source else 0}"
