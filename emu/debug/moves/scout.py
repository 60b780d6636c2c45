"""Finding where breakpoints and watchpoints stop, with probes at those places alone."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from emu.debug.data.expressions import Expression
from emu.debug.data.state import Position, State
from emu.debug.data.values import Type, Value
from emu.debug.moves.spots import Spot
from emu.debug.moves.stepper import Stepper
from emu.debug.moves.walk import END, Test, Tick, Walk
from emu.errors import Error, Fault, UsageError
from emu.instrument.args import Arg
from emu.instrument.context import Context
from emu.instrument.footprint import Footprint
from emu.instrument.image import Image, Instruction
from emu.instrument.probes import IPoint
from emu.instrument.tracefile.reader import TraceReader
from emu.replaying.rests import Moment
from emu.replaying.seeking import NEVER

_READING = ("read", "any")
_GROWTH = 8  # of the stretch that a backward search covers at a time
_FIRST_WINDOW = 1 << 10  # instructions


@dataclass(frozen=True, eq=False)
class Breakpoint:
    number: int
    text: str
    spot: Spot
    condition: Expression | None = None
    when: Any = None  # a probe's condition, which is far quicker to fail


@dataclass(frozen=True, eq=False)
class Watchpoint:
    """It has one of `address`, `register` and `entry`."""

    number: int
    text: str
    type: Type
    address: int | None
    register: str | None
    entry: tuple[str, bytes] | None
    strand: tuple[int, int]  # whose register it is, and whose process's memory
    depth: int
    condition: Expression | None = None
    accesses: str = "change"  # or "write", "read" or "any", which stop though the value stays

    @cached_property
    def is_reached(self) -> Any:
        """By an access to memory, as a probe's condition."""
        assert self.address is not None
        start, end = self.address, self.address + self.type.size
        when = (end > Arg.MEM_ADDRESS) & (start < Arg.MEM_ADDRESS + Arg.MEM_SIZE)
        if self.accesses != "any":
            when &= int(self.accesses != "read") == Arg.MEM_IS_WRITE
        return when

    def value(self, state: State) -> Value | None:
        try:
            if self.entry:
                value = state.entry(*self.entry)
            elif self.register:
                value = Value.number(self.type, state.register(self.register), state.read)
            else:
                value = Value(self.type, state.read, self.address)
            value.load()
        except UsageError:
            return None
        return value


class Hit(NamedTuple):
    tick: Tick
    point: Breakpoint | Watchpoint | None = None
    fault: Fault | None = None
    old: Value | None = None
    new: Value | None = None
    began: Position | None = None  # the instruction that did it, which may have had to wait
    call: str | None = None  # the helper or system call that it is
    problem: str | None = None  # with the condition


class _Before(NamedTuple):
    position: Position
    value: Value | None
    content: object
    call: str | None


class Scout(Walk):
    def __init__(
        self,
        trace: TraceReader,
        run: int | str,
        engine: str,
        beside: Walk,
        points: Iterable[Breakpoint | Watchpoint],
        minds_faults: bool = True,
    ) -> None:
        self.points, self._minds_faults = tuple(points), minds_faults
        self._breakpoints: dict[tuple[Image, int], list[Breakpoint]] = {}
        self._pending: dict[Watchpoint, dict[tuple[int, int], _Before]] = {}
        self._source, self._pcs = (trace, run, engine), set[int]()
        super().__init__(*self._source, beside)
        breakpoints = [point for point in self.points if isinstance(point, Breakpoint)]
        self._pcs.update(p.spot.address for p in breakpoints if p.spot.address is not None)
        if len(breakpoints) == len(self.points):
            self._emu.places = self._pcs

    def close(self) -> None:
        super().close()
        if "_stepper" in vars(self):
            self._stepper.close()

    @cached_property
    def _stepper(self) -> Stepper:
        """It tells a condition which bytes of the stack are set, which is slow to follow."""
        return Stepper(*self._source)

    def on_image(self, image: Image) -> None:
        for point in self.points:
            for ins in point.spot.instructions(image) if isinstance(point, Breakpoint) else ():
                assert isinstance(point, Breakpoint)
                self._breakpoints.setdefault((image, ins.pc), []).append(point)
                self._pcs.add(ins.pc)

    def on_ins(self, ins: Instruction) -> None:
        for point in self._breakpoints.get((ins.routine.image, ins.pc), ()):
            self.attach(ins, IPoint.BEFORE, self._break, point, when=point.when)
        for watched in self.points:
            if isinstance(watched, Watchpoint):
                self._watch(ins, watched)

    def first(self, start: Tick, end: Tick = END) -> Hit | None:
        hits: list[Hit] = []

        def keep(state: State, hit: Hit) -> bool:
            hits.append(hit)
            return True

        since = start
        while since < end and not (hits or self._faults_in(start, since)):
            rest = None if self._footprint is None else self.replay.rests.following(since[:2])
            until = min(Tick(*rest.moment), end) if rest else end
            self._search(since, until, keep)
            since = until
        return min(hits + self._faults_in(start, end), key=_when, default=None)

    def last(self, start: Tick, end: Tick) -> Hit | None:
        hits: list[Hit] = []

        def keep(state: State, hit: Hit) -> bool:
            hits[:] = [hit]
            return False

        for since, until in self._windows(start, end):
            self._search(since, until, keep)
            if hits := hits + self._faults_in(since, until):
                break
        return max(hits, key=_when, default=None)

    def _search(self, start: Tick, end: Tick, test: Test) -> None:
        """Unless the stretch has been run, and left the memory of all its points alone."""
        rest, own = self.replay.rests.following(start[:2]), self._footprint
        if own is None or rest is None or Tick(*rest.moment) < end or rest.footprint & own:
            self.find(start, end, test)

    @cached_property
    def _footprint(self) -> int | None:
        """None if a point can stop where nothing is written."""
        footprint = Footprint()
        for point in self.points:
            if isinstance(point, Breakpoint) or point.address is None or point.accesses in _READING:
                return None
            footprint.add(point.address, point.address + point.type.size)
        return footprint.take()

    def _windows(self, start: Tick, end: Tick) -> Iterator[tuple[Tick, Tick]]:
        """Stretches that grow, the latest first."""
        size = _FIRST_WINDOW if self.replay.has_rests else 0
        while start < end:
            since = self._back(end, size) if self.replay.has_rests else Tick(end.invocation - size)
            yield (since := max(since, start)), end
            end, size = since, size * _GROWTH or 1

    def _back(self, end: Tick, instructions: int) -> Tick:
        """By so many, but not past a checkpoint or the start of an invocation."""
        invocation, count, _ = end
        if not count:
            invocation, count = invocation - 1, self.replay.lengths[invocation - 1]
        rest = self.replay.rests.latest((invocation, count - 1))
        since = Tick(invocation, max(count - instructions, 0))
        return max(since, Tick(*rest.moment)) if rest else since

    def _faults_in(self, start: Tick, end: Tick) -> list[Hit]:
        faults = self.replay.faults.items() if self._minds_faults else ()
        return [Hit(Tick(*at), fault=fault) for at, fault in faults if start <= Tick(*at) < end]

    def _alarm(self, start: Tick) -> Moment:
        return super()._alarm(start) if self.points else NEVER

    def _watch(self, ins: Instruction, point: Watchpoint) -> None:
        when: Any = None
        is_read = ins.is_load and point.accesses in _READING
        if point.register:
            if point.register not in (*ins.writes, *ins.clobbers):
                return
        elif not (ins.may_be_syscall or ins.is_store or is_read):
            return
        elif point.address is not None and not ins.may_be_syscall:
            when = point.is_reached
        number: Arg | int = 0
        if ins.may_be_syscall:
            number = Arg.SYSCALL_NUMBER if ins.is_syscall else Arg.reg(ins.reads[0])
        self.attach(ins, IPoint.BEFORE, self._before, point, number, when=when)
        transfers = [Arg.TRANSFERS] * (ins.may_be_syscall and point.accesses != "change")
        if not (ins.is_call and ins.routine.image.architecture.finds_code):  # TAKEN is its end
            self.attach(ins, IPoint.AFTER, self._after, point, *transfers, when=when)
        if ins.can_be_taken:
            self.attach(ins, IPoint.TAKEN_BRANCH, self._after, point, when=when)

    def _break(self, context: Context, ins: Instruction, a: int, b: int, point: Breakpoint) -> None:
        state = self.state(context, ins, (a, b))
        self._consider(state, Hit(Tick(*state.position), point))

    def _before(
        self, context: Context, ins: Instruction, a: int, b: int, point: Watchpoint, number: int
    ) -> None:
        architecture, state = ins.routine.image.architecture, self.state(context, ins, (a, b))
        if point.register:
            is_saved = (
                architecture.calls_save_registers and point.register in architecture.saved_registers
            )
            if (a, b) != point.strand or (is_saved and state.depth != point.depth):
                return
        elif architecture.has_threads and not (
            a == point.strand[0] or self.inspector.shares(b, point.strand[0], point.address or 0)
        ):
            return
        is_host = ins.is_syscall or (ins.may_be_syscall and architecture.syscalls(number))
        call = architecture.host_call(ins, number)[0] if is_host else None
        value = point.value(state)
        before = _Before(state.position, value, _content(point, state, value), call)
        self._pending.setdefault(point, {})[a, b] = before

    def _after(
        self,
        context: Context,
        ins: Instruction,
        a: int,
        b: int,
        point: Watchpoint,
        transfers: Iterable[Any] = (),
    ) -> None:
        waiting = self._pending.get(point, {})
        if (before := waiting.pop((a, b), None)) is None:
            return
        state = self.state(context, ins, (a, b))
        content = _content(point, state, value := point.value(state))
        for strand, other in waiting.items():  # so that a call that sleeps is not blamed for this
            waiting[strand] = other._replace(value=value, content=content)
        is_used = bool(point.register or (point.address is not None and not ins.may_be_syscall))
        if value and (start := value.address) is not None:
            is_used |= any(
                each.address - value.type.size < start < each.address + each.size
                for each in transfers
                if point.accesses in ("any", "write" if each.is_write else "read")
            )
        has_changed = content != before.content and point.accesses != "read"
        if has_changed or (is_used and point.accesses != "change"):
            tick = Tick(*state.position, is_after=True)
            self._consider(
                state, Hit(tick, point, None, before.value, value, before.position, before.call)
            )

    def _consider(self, state: State, hit: Hit) -> None:
        condition = hit.point and hit.point.condition
        state.writes = lambda: self._stepper.writes_at(hit.tick)
        try:
            if condition and self._start <= hit.tick and not int(condition(state, 0)):
                return
        except Error as error:
            hit = hit._replace(problem=str(error))
        self.offer(state, hit, hit.tick.is_after)


def _when(hit: Hit) -> Tick:
    return hit.tick


def _content(point: Watchpoint, state: State, value: Value | None) -> object:
    if value and point.register and state.instruction.routine.image.architecture.lanes > 1:
        return state.lanes(point.register)
    return value and value.load()
