"""Building a block's record, with the programs that fire its probes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple, NoReturn

from emu.errors import Fault
from emu.instrument.args import MEMORY_KINDS, Arg, ArgKind, LiveCounter
from emu.instrument.image import Image, Routine
from emu.instrument.instruction import Flow
from emu.instrument.probes import Call, Count, Place, Probe, ProbeTable
from emu.instrument.storage import Counter
from emu.jit.language.raw import address_of
from emu.native.arch.faults import unsupported
from emu.native.arch.isa import REPEATS, Access, NativeInstruction, Value, load
from emu.native.engine.context import NativeContext, Site
from emu.native.engine.discovery import Found, merged
from emu.native.engine.hooks import layout
from emu.native.engine.images import NativeImage
from emu.native.engine.processor import Processor
from emu.native.engine.programs import Cell, Program, word_address

_NO_ROUTINE = 1
_FALLS_THROUGH = (Flow.NEXT, Flow.BRANCH, Flow.SYSCALL)


class Built(NamedTuple):
    address: int
    length: int  # in instructions
    has_steps: bool  # whether it needs a hook on each instruction
    runs: tuple[Sequence[int], int]  # the words that count its runs, and where


class _Probes(NamedTuple):
    before: Sequence[Probe]
    after: Sequence[Probe]
    taken: Sequence[Probe]


_NO_PROBES = _Probes((), (), ())


class BlockBuilder:
    """A program runs where a block starts, at each step inside it, and on each edge out of it.

    Unconditional counts need none: they become terms over the block's own counters.
    """

    def __init__(
        self,
        processor: Processor,
        probes_in: Callable[[Image], ProbeTable],
        context: NativeContext,
        on_change: Callable[[int], object],
    ) -> None:
        isa, arena = processor.isa, processor.arena
        self._isa, self._arena, self._probes_in, self._context = isa, arena, probes_in, context
        self._state_cell, self._on_change = processor.state_cell, on_change
        self._sp = Cell(processor.state.sp_place)
        general = set(isa.architecture.registers).difference(isa.architecture.vector_registers)
        self._new = partial(Program, arena, isa, {r: processor.cpu.place_of(r) for r in general})
        self._nothing = arena.store([0])
        # What an instruction's later probes need from before it ran, by pc and name.
        self._captures: dict[tuple[int, str], Cell] = defaultdict(arena.cell)
        self._implemented = processor.images.implemented

    def build(
        self,
        code: Sequence[Found],
        count: int,
        size: int,
        kind: int,
        skipped: bool = False,
        deleted: bool = False,
    ) -> Built:
        """The first `count` instructions, the last of which may be a call that was `skipped`.

        If it is `deleted`, a step jumps over it.
        """
        skipped |= deleted
        chunk, index = self._arena.reserve(len(layout.BLOCK_INDEX))
        weights: dict[tuple[Counter, str], int] = defaultdict(int)
        steps: list[int] = []
        on_entry, program = 0, self._new()
        routine = None
        for begun, (ins, own) in enumerate(code[:count], 1):
            pc, operation = ins.pc, ins.operation
            if operation.loads_stack_pointer:
                kind |= layout.LOADS_SP
            if ins.routine is not routine:
                routine = ins.routine
                shared = self._probes_in(routine.image)
                before, after = shared.before, shared.after
            is_entry = pc == ins.routine.pc or pc in self._implemented
            is_probed = pc in before or pc in after or pc in own.before or pc in own.after
            is_refused = operation.refusal or operation.refused_when is not None
            if begun == count:
                is_probed = is_probed or deleted or pc in shared.taken or pc in own.taken
            paths = shared.paths if begun == 1 else ()
            probes = (
                self._probes_of(ins, own, skipped and begun == count) if is_probed else _NO_PROBES
            )
            if not (is_entry or is_probed or is_refused or paths or program.words):
                continue
            if is_entry:
                self._enter(program, code, begun - 1, count)
            for buffer, number in paths:
                word = number(tuple([ins for ins, _ in code[:count]]))
                program.record(buffer, self._arena.constant(word))
            is_deleted = deleted and begun == count
            if is_refused or (is_probed and _needs_code(ins, probes)):
                self._before(program, ins, probes, begun)
            if is_deleted:
                program.restart(ins.next_pc)
            elif is_refused:
                _refuse_if_bad(program, ins)
            _weigh(weights, probes.before, "runs")
            if program.words:
                if begun == 1 and not is_deleted:
                    on_entry = program.finish()
                else:
                    steps += pc, program.finish()
                program = self._new()
            if begun < count and probes.after:
                self._fire(program, Site(Place.AFTER, ins, begun), probes.after)
                _weigh(weights, probes.after, "runs")
        if count < len(code):
            program.restart(ins.next_pc)
            steps += ins.next_pc, program.finish()
        edges = {} if probes is _NO_PROBES else self._edges(ins, probes, count, weights, skipped)
        kind |= layout.WATCHED | (layout.HAS_EDGE_PROBES if any(edges.values()) else 0)
        if shared.counts_edges or (weights and any(cell != "runs" for _, cell in weights)):
            kind |= layout.COUNTS_EDGES
        block = layout.Block.at(address := word_address(chunk, index))
        block.pc, block.size, block.count = code[0][0].pc, size, count
        block.last, block.end, block.routine = ins.pc, ins.next_pc, ins.routine.pc
        block.kind, block.on_entry = kind | (0 if skipped else ins.operation.kind), on_entry
        block.steps = self._arena.store([*steps, 0]) if steps else self._nothing
        for name, edge in edges.items():
            setattr(block, name, edge)
        for (counter, cell), weight in weights.items():
            counter.terms.append((chunk, index + layout.BLOCK_INDEX[cell], weight))
        runs = chunk, index + layout.BLOCK_INDEX["runs"]
        return Built(address, count, bool(steps), runs)

    def _probes_of(self, ins: NativeInstruction, own: ProbeTable, skipped: bool) -> _Probes:
        shared, pc = self._probes_in(ins.routine.image), ins.pc
        before = merged(own.before, shared.before, pc)
        if not (pc in shared.after or pc in shared.taken or own.after or own.taken):
            return _Probes(before, (), ())
        after = merged(own.after, shared.after, pc) if skipped or ins.continues else ()
        if skipped or ins.is_call:  # a call makes its accesses as it is taken
            after = [probe for probe in after if not probe.per_access]
        return _Probes(
            before,
            after,
            merged(own.taken, shared.taken, pc) if not skipped and ins.can_be_taken else (),
        )

    def _before(
        self, program: Program, ins: NativeInstruction, probes: _Probes, begun: int
    ) -> None:
        operation = ins.operation
        if operation.kind == REPEATS:
            program.assign(self._captures[ins.pc, "turn"], operation.has_turn)
        site = Site(Place.BEFORE, ins, begun)
        self._fire(program, site, probes.before, partial(self._capture, program, ins, probes))

    def _capture(self, program: Program, ins: NativeInstruction, probes: _Probes) -> None:
        operation = ins.operation
        if _branches_to_next(ins):
            program.assign(self._captures[ins.pc, "taken"], operation.taken)
        wanted = {kind for p in (*probes.after, *probes.taken) for kind in p.kinds}
        if ArgKind.SYSCALL_NUMBER in wanted:
            program.assign(self._state_cell("call_number"), Arg.reg(self._isa.syscall_number))
        if ArgKind.TRANSFERS in wanted:
            program.call(self._context.await_transfers)
        for n, access in enumerate(operation.accesses if wanted & MEMORY_KINDS else ()):
            address = self._captures[ins.pc, f"address {n}"]
            program.assign(address, access.address)
            if ArgKind.MEM_VALUE in wanted and not access.is_write:
                program.assign(self._captures[ins.pc, f"value {n}"], load(address, access.size))

    def _edges(
        self,
        ins: NativeInstruction,
        probes: _Probes,
        begun: int,
        weights: dict[tuple[Counter, str], int],
        skipped: bool,
    ) -> dict[str, int]:
        """The programs that follow a block's last instruction."""
        if not (probes.after or probes.taken or ins.operation.kind == REPEATS):
            return {}
        after, taken = Site(Place.AFTER, ins, begun), Site(Place.TAKEN, ins, begun)
        on_fall, on_jump, on_repeat = self._new(), self._new(), self._new()
        if _branches_to_next(ins) and not skipped:  # where it lands does not tell whether it jumped
            was_taken = self._captures[ins.pc, "taken"]
            with on_fall.only_if(was_taken == 0):
                self._fire(on_fall, after, probes.after, merge_counts=False)
            with on_fall.only_if(was_taken):
                self._fire(on_fall, taken, probes.taken, merge_counts=False)
            return {"on_fall": on_fall.finish()}
        self._fire(on_jump, taken, probes.taken)
        _weigh(weights, probes.taken, "jumped")
        if not skipped and ins.flow not in _FALLS_THROUGH:
            _weigh(weights, probes.taken, "fell")
            on_return = self._new()
            self._fire(on_return, after._replace(begun=0), probes.after, merge_counts=False)
            edges = dict.fromkeys(("on_fall", "on_jump"), on_jump.finish())
            return {**edges, "on_return": on_return.finish()}
        self._fire(on_fall, after, probes.after)
        _weigh(weights, probes.after, "fell")
        each_turn = _Probes(*([p for p in place if p.per_access] for place in probes))
        if ins.operation.kind == REPEATS and any(each_turn):
            self._fire(on_repeat, after, each_turn.after)
            self._before(on_repeat, ins, each_turn, begun)
        finished = on_fall.finish(), on_jump.finish(), on_repeat.finish()
        return dict(zip(("on_fall", "on_jump", "on_repeat"), finished, strict=True))

    def _enter(self, program: Program, code: Sequence[Found], begun: int, count: int) -> None:
        """An IFUNC's probes fire on the implementation that it chose, not on the choosing."""
        ins = code[begun][0]
        image = ins.routine.image
        assert isinstance(image, NativeImage)
        starting = [ins.routine] if ins.pc == ins.routine.pc else []
        for routine in (*self._implemented.get(ins.pc, ()), *starting):
            probes = self._probes_in(routine.image)
            entries, exits = probes.at(Place.ENTRY, routine.pc), probes.at(Place.EXIT, routine.pc)
            if not entries and not exits:
                continue
            on_entry, on_exit = self._new(), self._new()
            if routine.pc == ins.pc and routine.pc in image.indirect_functions:
                on_exit.call(self._note_choice, [routine, Arg.reg(self._isa.result)])
            else:
                start = Site(
                    Place.ENTRY, ins, begun, routine, code[begun - 1][0].pc if begun else 0
                )
                self._fire(on_entry, start, entries, merge_counts=False)
                self._fire(on_exit, Site(Place.EXIT, ins, 0, routine), exits, merge_counts=False)
            itself = _NO_ROUTINE if begun else ins.routine.pc
            program.enter(routine.pc, itself, count - begun, on_entry, on_exit)

    def _note_choice(self, indirect: Routine, implementation: int) -> None:
        served = self._implemented.setdefault(implementation, [])
        if indirect not in served:
            served.append(indirect)
            self._on_change(implementation)

    def _fire(
        self,
        program: Program,
        site: Site,
        probes: Sequence[Probe],
        before_obeying: Callable[[], None] = lambda: None,
        merge_counts: bool = True,
    ) -> None:
        context = self._context
        if takes_context := any(probe.takes_context for probe in probes):
            program.assign(context.site_cell, context.number_site(site))
        for probe in probes:
            if probe.per_access:
                self._fire_for_each_access(program, site, probe)
            elif not (merge_counts and _is_plain_count(probe)):
                self._probe(program, site, 0, probe)
        before_obeying()
        if takes_context:
            with program.only_if(context.request_cell):
                program.call(context.obey)

    def _fire_for_each_access(self, program: Program, site: Site, probe: Probe) -> None:
        operation = site.ins.operation
        for n in range(len(operation.accesses)):
            if operation.kind == REPEATS:
                with program.only_if(self._captures[site.ins.pc, "turn"]):
                    self._probe(program, site, n, probe)
            else:
                self._probe(program, site, n, probe)

    def _probe(self, program: Program, site: Site, access_number: int, probe: Probe) -> None:
        if isinstance(probe, Call):
            probe = probe.supplied(lambda arg: self._context.transfers)
        program.probe(probe, partial(self._meaning, site, access_number), self._context)

    def _meaning(self, site: Site, access_number: int, arg: Arg) -> Value:
        isa, ins, place = self._isa, site.ins, site.place
        operation, before = ins.operation, place is Place.BEFORE
        if isinstance(arg, LiveCounter):
            self._arena.keep(arg)
            return Cell(address_of(arg.tally.words))
        match arg.kind:
            case ArgKind.PC:
                return (
                    self._state_cell("left_pc") if place is Place.EXIT else (site.routine or ins).pc
                )
            case ArgKind.CLOCK:
                return self._state_cell("clock")
            case ArgKind.ENTRY_SP:
                return self._sp
            case ArgKind.PREVIOUS_PC:
                return site.previous_pc or self._state_cell("left_pc")
            case ArgKind.THREAD_ID | ArgKind.PROCESS_ID:
                return self._state_cell(arg.field_name)
            case ArgKind.RETURN_VALUE:
                return Arg.reg(isa.result)
            case ArgKind.BRANCH_TAKEN:
                return operation.taken if before else int(place is Place.TAKEN)
            case ArgKind.BRANCH_TARGET:
                return operation.destination if before else ins.target or Arg.reg(isa.pc)
            case ArgKind.SYSCALL_NUMBER:
                return Arg.reg(isa.syscall_number) if before else self._state_cell("call_number")
            case ArgKind.FUNCTION_ARG:
                if before and ins.is_syscall:
                    passed = isa.syscall_arguments
                    return Arg.reg(passed[arg.position]) if arg.position < len(passed) else 0
                return isa.function_argument(arg.position, entered=not (before and ins.is_call))
        return self._access_meaning(site, operation.accesses[access_number], access_number, arg)

    def _access_meaning(self, site: Site, access: Access, number: int, arg: Arg) -> Value:
        if arg.kind is ArgKind.MEM_SIZE:
            return access.size
        if arg.kind is ArgKind.MEM_IS_WRITE:
            return int(access.is_write)
        if site.place is Place.BEFORE:
            return access.address
        address = self._captures[site.ins.pc, f"address {number}"]
        if arg.kind is ArgKind.MEM_ADDRESS:
            return address
        if access.is_write:
            return load(address, access.size)
        return self._captures[site.ins.pc, f"value {number}"]


def _needs_code(ins: NativeInstruction, probes: _Probes) -> bool:
    """Whether its probes need anything to run just before the instruction."""
    if (probes.after or probes.taken) and _branches_to_next(ins):
        return True
    return not all(map(_is_plain_count, chain(*probes)))


def _branches_to_next(ins: NativeInstruction) -> bool:
    return ins.is_conditional and ins.target == ins.next_pc


def _is_plain_count(probe: Probe) -> bool:
    return isinstance(probe, Count) and probe.when is None


def _weigh(weights: dict[tuple[Counter, str], int], probes: Sequence[Probe], cell: str) -> None:
    for probe in probes:
        if isinstance(probe, Count) and probe.when is None:
            weights[probe.counter, cell] += probe.amount


def _refuse_if_bad(program: Program, ins: NativeInstruction) -> None:
    operation = ins.operation
    if operation.refusal:
        program.call(_refuse, [operation.refusal, ins])
    elif operation.refused_when is not None:
        with program.only_if(operation.refused_when):
            program.call(_refuse, [partial(unsupported, "these operand values"), ins])


def _refuse(refusal: Callable[[str], Fault], ins: NativeInstruction) -> NoReturn:
    raise refusal(ins.text)
