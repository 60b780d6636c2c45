"""Showing a step the places on its way, in either direction.

Watching each instruction is slow. So it passes over other threads' turns, and over long calls that
the step has no interest in.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import closing

from emu.debug.data.state import Position, State
from emu.debug.data.values import WORD, Value
from emu.debug.moves.lookout import Lookout
from emu.debug.moves.scout import Breakpoint, Scout
from emu.debug.moves.spots import Spot
from emu.debug.moves.stepper import Stepper
from emu.debug.moves.steps import Place, Step
from emu.debug.moves.walk import END, Tick
from emu.instrument.args import Arg
from emu.instrument.instruction import NEXT

_FIRST_WINDOW, _LARGEST_WINDOW = 1 << 9, 1 << 19  # instructions that one rerun looks back over
_LONG_CALL = 1 << 12  # instructions


def go_forwards(
    stepper: Stepper, step: Step, new_lookout: Callable[[Step, State, bool], Lookout]
) -> None:
    start, watched = step.start, 0
    is_done = may_pass = awaits_return = False
    patience = math.inf if start.ins.routine.image.architecture.lanes > 1 else _LONG_CALL

    def ends_stride(state: State, _: object) -> bool:
        nonlocal is_done, watched, may_pass
        is_done, watched = step.is_done(Place.of(state)), watched + 1
        if is_done or may_pass or (stepper.replay.has_rests and state.strand != start.strand):
            return True
        may_pass = watched >= patience and state.instruction.flow is not NEXT  # at a block's start
        return False

    tick = Tick(*start.position).next
    while (state := stepper.find(tick, END, ends_stride)) and not is_done:
        may_pass = False
        if state.strand != start.strand:
            tick = _next_turn(stepper, start.strand[1], state.position)
            continue
        is_same_run = state.position.invocation == start.position.invocation
        is_deep = is_same_run and step.deepest is not None and state.depth > step.deepest
        # If one return did not end a line, more calls may follow, as in a loop.
        watched, awaits_return = 0, is_deep and not (awaits_return and step.unit == "line")
        with closing(new_lookout(step, state, awaits_return)) as lookout:
            tick = lookout.next_sight()


def go_backwards(stepper: Stepper, step: Step, new_scout: Callable[[Breakpoint], Scout]) -> None:
    any(map(step.is_done, _places_before(stepper, step, new_scout)))


def _next_turn(stepper: Stepper, thread: int, position: Position) -> Tick:
    """If it has none, the next invocation."""
    (invocation, count), replay, ahead = position, stepper.replay, _FIRST_WINDOW
    while (start := replay.turns[invocation].next_start(thread, count)) is None:
        if invocation < len(replay.lengths):
            return Tick(invocation + 1)
        further = Tick(invocation, count + (ahead := 8 * ahead))
        stepper.find(further, further.next, lambda *_: True)
    return Tick(invocation, start)


def _places_before(
    stepper: Stepper, step: Step, new_scout: Callable[[Breakpoint], Scout]
) -> Iterator[Place]:
    """The nearest first."""
    first_window = 1 if step.unit == "instruction" else _FIRST_WINDOW
    (invocation, end), strand, window = step.start.position, step.start.strand, first_window
    places: list[Place] = []

    def keep(state: State, _: object) -> bool:
        places.append(Place.of(state))
        return state.position.instructions == end - 1  # which may be the one that is wanted

    while end or invocation:
        if not end:
            invocation -= 1
            end = stepper.length(invocation) or 0
        start = max(end - window, 0)
        stepper.find(Tick(invocation, start), Tick(invocation, end), keep)
        yield from reversed(places)
        end = start
        if stepper.replay.has_rests and places and invocation == step.start.position.invocation:
            if places[0].strand != strand:
                end = stepper.replay.turns[invocation].last_end(strand[1], start)
            elif window >= _LONG_CALL and step.deepest is not None:
                end = _start_of_call(stepper, places[0], step.deepest, new_scout) or start
        places.clear()
        window = (
            min(max(8 * window, _FIRST_WINDOW), _LARGEST_WINDOW) if end == start else first_window
        )


def _start_of_call(
    stepper: Stepper, place: Place, depth: int, new_scout: Callable[[Breakpoint], Scout]
) -> int | None:
    """The count just after the instruction at that depth which made a call that is still open."""
    stepper.visit(place.position)
    if (pc := stepper.inspector.call_site(place.strand[1], depth)) is None:
        return None

    def is_caller(state: State, frame: int) -> Value:
        return Value.number(WORD, (state.strand, state.depth) == (place.strand, depth), state.read)

    pointer = Arg.reg(place.ins.routine.image.architecture.stack_pointer or "")
    is_shallow = pointer >= stepper.inspector.stack_floor(place.strand[1], depth)
    with closing(new_scout(Breakpoint(0, "", Spot(address=pc), is_caller, is_shallow))) as scout:
        hit = scout.last(Tick(place.position.invocation), Tick(*place.position))
    return hit.tick.instructions + 1 if hit else None
