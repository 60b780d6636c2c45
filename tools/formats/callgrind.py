"""Valgrind's callgrind format, for callgrind_annotate and KCachegrind."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from emu import Image, Inlined, Instruction, Routine, SourceLine, open_output
from emu.tools.formats.output import one_line

_HEADER = "# callgrind format\nversion: 1\ncreator: emu\npositions: instr line\nevents: Ir\n"


Chains = dict[Instruction, tuple[Inlined, ...]]  # of the instructions that count as inlined


class Costs(NamedTuple):
    own: Counter[Instruction]
    calls: Counter[tuple[Instruction, Routine]]
    of_calls: Counter[tuple[Instruction, Routine]]
    chains: Chains


class _Names(dict[str, int]):
    """Numbers names, as the format allows; a name that starts with a bracket needs it."""

    def __call__(self, name: str) -> str:
        if name in self:
            return f"({self[name]})"
        self[name] = len(self) + 1
        return f"({len(self)}) {one_line(name)}"


def write_callgrind(parts: Iterable[Costs], path: str) -> None:
    total = Costs(Counter(), Counter(), Counter(), {})
    for part in parts:
        for whole, some in zip(total, part, strict=True):
            whole.update(some)  # type: ignore[attr-defined]
    with open_output(path) as file:
        file.write(_HEADER)
        file.writelines(f"{record}\n" for record in _records(total))


class _Function(NamedTuple):
    image: Image
    name: str
    source: SourceLine | None


class _Cost(NamedTuple):
    """An instruction's own, or that of its calls to one function."""

    function: _Function
    pc: int
    source: SourceLine | None
    cost: int
    call: tuple[_Function, int, int] | None = None  # the callee, its pc, and how many times


def _costs(costs: Costs) -> Iterator[_Cost]:
    """An inlined call is a call from the first of its instructions that ran."""
    callees = defaultdict(list)
    for ins, callee in sorted(costs.calls, key=lambda call: call[1].pc):
        callees[ins].append((callee, costs.calls[ins, callee], costs.of_calls[ins, callee]))
    inlined: dict[object, _Cost] = {}
    for ins in sorted(costs.own, key=lambda ins: ins.pc):
        chain, pc, source, times = costs.chains.get(ins, ()), ins.pc, ins.source, costs.own[ins]
        functions = [_Function(ins.routine.image, call.name, call.definition) for call in chain]
        functions.append(_function(ins.routine))
        yield _Cost(functions[0], pc, source, times)
        for callee, count, cost in callees[ins]:
            yield _Cost(functions[0], pc, source, cost, (_function(callee), callee.pc, count))
        total = times + sum(cost for _, _, cost in callees[ins])
        for n, call in enumerate(chain):
            key, first = (ins.routine, chain[n:]), (functions[n], pc, times)
            earlier = inlined.get(key) or _Cost(functions[n + 1], pc, call.call, 0, first)
            inlined[key] = earlier._replace(cost=earlier.cost + total)
    yield from inlined.values()


def _records(costs: Costs) -> Iterator[str]:
    objects, files, functions = _Names(), _Names(), _Names()
    current, file = None, ""
    yield f"summary: {costs.own.total()}"
    for function, pc, source, cost, call in _costs(costs):
        if function != current:
            current, file = function, _file(function.source)
            yield f"\nob={objects(function.image.name)}"
            yield from (f"fl={files(file)}", f"fn={functions(function.name)}")
        if source and source.file != file:
            file = source.file
            yield f"fi={files(file)}"
        if call:
            callee, start, count = call
            yield f"cob={objects(callee.image.name)}"
            yield from (f"cfi={files(_file(callee.source))}", f"cfn={functions(callee.name)}")
            yield f"calls={count} {_position(start - callee.image.base, callee.source)}"
        yield f"{_position(pc - function.image.base, source)} {cost}"


def _function(routine: Routine) -> _Function:
    return _Function(routine.image, routine.name, routine.source)


def _file(source: SourceLine | None) -> str:
    return source.file if source else "???"


def _position(address: int, source: SourceLine | None) -> str:
    return f"{address:#x} {source.line if source else 0}"
