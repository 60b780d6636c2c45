"""A place in a saved run, which moves both ways."""

from __future__ import annotations

import sys
from bisect import bisect_right
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import count
from operator import attrgetter
from typing import Any, Literal, NamedTuple, Self

from emu.debug.data.expressions import parse
from emu.debug.data.state import Position, StackFrame, State
from emu.debug.data.values import Type, Value
from emu.debug.moves.lookout import Lookout
from emu.debug.moves.scout import Breakpoint, Hit, Scout, Watchpoint
from emu.debug.moves.spots import Spot, find_spot
from emu.debug.moves.stepper import Stepper
from emu.debug.moves.steps import Place, Step, Unit
from emu.debug.moves.strides import go_backwards, go_forwards
from emu.debug.moves.walk import END, Tick
from emu.errors import Fault, UsageError, unknown_name
from emu.instrument.image import Image, Instruction
from emu.instrument.regions import Region
from emu.instrument.tracefile.reader import TraceReader

_ACCESSES = ("change", "read", "write", "any")
_STARTS_AFRESH = ("packet", "stack", "context")  # in each invocation


class Stop(NamedTuple):
    """Why a move ended. `old` and `new` are in the run's own order, whichever way it went."""

    reason: Literal["step", "breakpoint", "watchpoint", "fault", "start", "end"]
    point: Breakpoint | Watchpoint | None = None
    fault: Fault | None = None
    old: Value | None = None
    new: Value | None = None
    problem: str | None = None  # why the point's condition has no value here


class Origin(NamedTuple):
    """The instruction that last wrote a value."""

    position: Position
    instruction: Instruction
    call: str | None  # the helper or system call that it is
    frames: list[StackFrame]


class Cursor:
    """It stands just before an instruction. At the end of the run, that is the last one."""

    def __init__(self, trace: TraceReader, run: int | str = 0, engine: str = "auto") -> None:
        self.trace, self._source = trace, (trace, run, engine)
        self._stepper = Stepper(*self._source)
        self._scout: Scout | None = None
        self.saved = self._stepper.replay.saved
        self.points: dict[int, Breakpoint | Watchpoint] = {}
        self.position, self._hidden, self._numbers = Position(0, 0), 0, count(1)
        try:
            self._stepper.visit(self.position)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        for walk in filter(None, (self._scout, self._stepper)):
            walk.close()

    # Moving

    def goto(self, invocation: int, instructions: int = 0) -> Stop:
        """To where that invocation has run so many instructions."""
        if not (0 <= invocation < END.invocation and 0 <= instructions < sys.maxsize):
            raise UsageError("invocations and instructions are counted from 0")
        self._stepper.visit(position := Position(invocation, instructions))
        return self._arrive(position, Stop("step"))

    def goto_group(self, threadgroup: int, group: int) -> Stop:
        """To a shader's SIMD group, when it next runs in this dispatch, or else first ran."""
        here = Tick(*self.position)
        for start in (here, Tick(here.invocation)):
            end = Tick(here.invocation + 1)
            if state := self._stepper.find(
                start, end, lambda s, _: s.strand == (threadgroup, group)
            ):
                return self._arrive(state.position, Stop("step"))
        raise UsageError(f"there is no SIMD group {group} in threadgroup {threadgroup}")

    def step(self, unit: Unit = "line", *, over: bool = False, reverse: bool = False) -> Stop:
        """One instruction or line of this thread, or out of a call. Points stop it on the way."""
        start = Place.of(self.state, self._hidden)
        if unit == "line" and self._hidden and not (over or reverse):
            self._hidden -= 1
            return Stop("step")
        routines = (routine for image in self.images if image.is_main for routine in image.routines)
        if unit == "line" and not any(routine.source for routine in routines):
            unit = "instruction"
        return self._take(Step(start, unit, over, reverse))

    def await_thread(self, id: int) -> Stop:
        """To where another thread next runs. Points stop it on the way."""
        if id not in (threads := self.state.inspector.threads()):
            raise UsageError(f"there is no thread {id}")
        start = Place.of(self.state)._replace(strand=(threads[id][0], id))
        return self._take(Step(start, "instruction", over=False, reverse=False))

    def resume(self, *, reverse: bool = False) -> Stop:
        """To the next breakpoint, watchpoint or fault, or else to that end of the run."""
        if hit := self._search(reverse, Tick(0) if reverse else END):
            return self._stop_at(hit, reverse)
        if reverse:
            return self._arrive(Position(0, 0), Stop("start"))
        assert self._scout
        lengths = self._scout.replay.lengths
        last = max(n for n in range(len(lengths))[-2:] if lengths[n])  # a cut one may be empty
        end = Position(last, lengths[last] - 1)
        return self._arrive(end, Stop("end", fault=self._scout.replay.faults.get(end)))

    # Breakpoints and watchpoints

    def break_at(self, where: str | int, condition: str | None = None) -> Breakpoint:
        """At `FUNCTION`, `FILE:LINE`, `LINE`, `*EXPRESSION` or an address."""
        test = parse(condition) if condition else None
        text = f"*{where:#x}" if isinstance(where, int) else where.strip()
        spot = self.find(text)
        point = Breakpoint(next(self._numbers), text + f" if {condition}" * bool(test), spot, test)
        self.points[point.number] = point
        return point

    def watch(
        self,
        what: str | Value,
        condition: str | None = None,
        *,
        frame: int = 0,
        accesses: str = "change",
    ) -> Watchpoint:
        """The memory, register or map entry that an expression names just now.

        Memory can also be watched for `accesses` of "read", "write" or "any".
        """
        if accesses not in _ACCESSES:
            raise UsageError(unknown_name("kind of access", accesses, _ACCESSES))
        point = self._watchpoint(what, frame, accesses)
        point = replace(
            point, condition=parse(condition) if condition else None, number=next(self._numbers)
        )
        self.points[point.number] = point
        return point

    def delete(self, number: int) -> None:
        if self.points.pop(number, None) is None:
            raise UsageError(f"there is no breakpoint or watchpoint {number}")

    def find(self, where: str) -> Spot:
        if not where.startswith("*"):
            source = self.frames[0].source if self.instruction.routine.image.is_main else None
            return find_spot(where, self.images, source.file if source else None)
        spot = Spot(address=int(self.evaluate(where[1:])))
        if not (self.images[0].architecture.has_threads or self.instructions_at(spot)):
            raise UsageError(f"no instruction starts at {spot.address:#x}")
        return spot

    def instructions_at(self, spot: Spot) -> list[Instruction]:
        return [ins for image in self.images for ins in spot.instructions(image)]

    def origin(self, what: str, frame: int = 0) -> Origin | None:
        """What last wrote to the place of an expression, or to an address; None if nothing did."""
        point = self._watchpoint(what, frame, "write")
        region = None if point.address is None else self.locate(point.address)
        lasts = point.entry or (region and region.kind not in _STARTS_AFRESH)
        is_fresh = not lasts or self.images[0].architecture.has_threads
        with closing(self._lone_scout(point)) as scout:
            hit = scout.last(
                Tick(self.position.invocation if is_fresh else 0), Tick(*self.position)
            )
        if not (hit and hit.began):
            return None
        state = self._stepper.visit(hit.began)
        return Origin(hit.began, state.instruction, hit.call, state.frames)

    # Looking

    @property
    def state(self) -> State:
        """Valid until the cursor is next used to move, or for an origin."""
        return self._stepper.visit(self.position)

    @property
    def images(self) -> list[Image]:
        """Those that have been loaded so far."""
        return self._stepper.images

    @property
    def instruction(self) -> Instruction:
        return self.state.instruction

    @property
    def pc(self) -> int:
        return self.instruction.pc

    @property
    def frames(self) -> list[StackFrame]:
        return self.state.frames[self._hidden :]

    @property
    def registers(self) -> dict[str, int]:
        return self.state.registers

    @property
    def packet(self) -> bytes | None:
        return found[1] if (found := self.state.inspector.packet()) else None

    @property
    def maps(self) -> dict[str, Any]:
        """The content of each, as `--show-maps` gives it."""
        return {name: self.map(name) for name in self.map_names}

    @property
    def map_names(self) -> list[str]:
        return list(self.state.inspector.maps)

    def map(self, name: str) -> Any:
        maps: Mapping[str, Any] = self.state.inspector.maps
        if not maps:
            raise UsageError("the program has no maps")
        return maps[name].as_data()

    def read(self, address: int, size: int) -> bytes:
        return self.state.read(address, size)

    def locate(self, address: int) -> Region | None:
        self._stepper.visit(self.position)
        return self._stepper.locate(address)

    def evaluate(self, expression: str, frame: int = 0) -> Value:
        value = parse(expression)(self.state, self._frame(frame))
        value.load()
        return value

    def variables(self, frame: int = 0, *, parameters: bool | None = None) -> list[Value]:
        """A frame's, each with its `name`: its parameters, its locals, or by default both."""
        state = self.state
        found = (
            v for v in state.variables(self._frame(frame)) if parameters in (None, v.is_parameter)
        )
        return [Value.of(variable, state.read) for variable in found]

    def globals(self) -> list[Value]:
        state = self.state
        return [Value.of(variable, state.read) for variable in state.inspector.globals(self.pc)]

    def disassemble(self, address: int, count: int) -> list[Instruction]:
        """Up to so many from an address on, or with a negative count, those before it."""
        found: list[Instruction] = []
        image = next((each for each in reversed(self.images) if address in each.addresses), None)
        routines = image.routines if image else ()
        at = bisect_right(routines, address, key=attrgetter("pc"))
        for routine in routines[:at][::-1] if count < 0 else routines[max(at - 1, 0) :]:
            if len(found) >= abs(count):
                break
            part = [ins for ins in routine.instructions if (ins.pc < address) == (count < 0)]
            found = part + found if count < 0 else found + part
        return found[count:] if count < 0 else found[:count]

    def check_frame(self, number: int) -> None:
        if not 0 <= number < len(self.frames):
            raise UsageError(f"the frames are 0 to {len(self.frames) - 1}")

    def _frame(self, number: int) -> int:
        """Among the state's, which has hidden calls too."""
        if number:
            self.check_frame(number)
        return number + self._hidden

    def _watchpoint(self, what: str | Value, frame: int, accesses: str) -> Watchpoint:
        state = self.state
        value = parse(what)(state, self._frame(frame)) if isinstance(what, str) else what
        text = what.strip() if isinstance(what, str) else value.name
        type_, address = value.type, None if value.entry else value.address
        if address is None and not (value.register or value.entry):
            if value.name or not value.is_whole:
                raise UsageError(f"{text} has no place of its own in memory or a register here")
            address = int(value)
            is_typed = type_.sort == "pointer" and type_.target.size
            type_ = type_.target if is_typed else Type.of(None, 1)
        if address is not None and not 0 <= address < address + type_.size < 1 << 64:
            raise UsageError(f"there is no memory to watch at {address:#x}")
        if address is None and accesses in ("read", "any"):
            raise UsageError("only memory can be watched for reads")
        place = address, value.register, value.entry, state.strand, state.depth
        return Watchpoint(0, text, type_, *place, None, accesses)

    def _take(self, step: Step) -> Stop:
        if reverse := step.reverse:
            go_backwards(self._stepper, step, self._lone_scout)
        else:
            go_forwards(self._stepper, step, partial(Lookout, *self._source, self._stepper))
        target = step.target or (
            step.neighbour if step.unit == "instruction" and not step.over else None
        )
        if target is None:
            return self.resume(reverse=reverse)
        there = Tick(*target.position)
        kinds = Watchpoint if target is step.neighbour else (Watchpoint, Breakpoint)
        may_stop = any(isinstance(point, kinds) for point in self.points.values())
        first, last = sorted((self.position, target.position))
        may_stop |= any(first < at < last for at in self._stepper.replay.faults)
        if may_stop and (hit := self._search(reverse, there)):
            return self._stop_at(hit, reverse)
        return self._arrive(target.position, Stop("step"), target.hidden)

    def _arrive(self, position: Position, stop: Stop, hidden: int = 0) -> Stop:
        self.position, self._hidden = position, hidden
        return stop

    def _search(self, reverse: bool, limit: Tick) -> Hit | None:
        points = tuple(self.points.values())
        if not self._scout or self._scout.points != points:
            stale, self._scout = self._scout, Scout(*self._source, self._stepper, points)
            if stale:
                stale.close()
        here = Tick(*self.position)
        if reverse:
            return self._scout.last(limit, here)
        return self._scout.first(here.next, limit.next)

    def _stop_at(self, hit: Hit, reverse: bool) -> Stop:
        """A watchpoint stops once the change is made, or going back, once it is undone."""
        position, hidden = Position(*hit.tick[:2]), 0
        reason: Any = "fault" if hit.fault else "watchpoint" if hit.began else "breakpoint"
        if hit.began and not reverse:
            after = self._stepper.find(hit.tick, END, lambda *_: True)
            position = after.position if after else position
        elif isinstance(hit.point, Breakpoint):
            hidden = hit.point.spot.hidden_at(self._stepper.visit(position).instruction)
        stop = Stop(reason, hit.point, hit.fault, hit.old, hit.new, hit.problem)
        return self._arrive(position, stop, hidden)

    def _lone_scout(self, point: Breakpoint | Watchpoint) -> Scout:
        return Scout(*self._source, self._stepper, [point], minds_faults=False)
