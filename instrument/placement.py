"""Where a probe lands, and whether it makes sense there. Checked once, when it is attached."""

import inspect
from collections.abc import Callable
from functools import lru_cache
from types import FunctionType, MethodType

from emu.errors import ToolError, unknown_name
from emu.instrument.args import LANE_KINDS, MEMORY_KINDS, Arg, ArgKind, Binary, Expression
from emu.instrument.image import Architecture, Block, Instruction, Routine, Trace
from emu.instrument.probes import Call, IPoint, Place, Probe, Probeable, Record
from emu.instrument.storage import Buffer

_PLACES = {
    IPoint.BEFORE: Place.BEFORE,
    IPoint.ANYWHERE: Place.BEFORE,
    IPoint.AFTER: Place.AFTER,
    IPoint.TAKEN_BRANCH: Place.TAKEN,
}

Holder = Instruction | Routine


def places(target: Probeable, point: IPoint) -> list[tuple[Place, Holder]]:
    if not isinstance(point, IPoint):
        raise ToolError(f"the first argument must be an IPoint, not {point!r}")
    place = _PLACES[point]
    if isinstance(target, Instruction):
        return [(place, target)]
    if isinstance(target, Routine):
        if place is Place.TAKEN:
            raise ToolError("a routine has BEFORE and AFTER, but no TAKEN_BRANCH")
        return [(Place.ENTRY if place is Place.BEFORE else Place.EXIT, target)]
    assert isinstance(target, Block | Trace)
    blocks = target.blocks if isinstance(target, Trace) else [target]
    if place is Place.BEFORE:
        return [(place, blocks[0].instructions[0])]
    if place is Place.AFTER:
        return [(place, blocks[-1].instructions[-1])]
    return [(place, b.instructions[-1]) for b in blocks if b.instructions[-1].can_be_taken]


def check_probe(probe: Probe) -> None:
    """What must hold wherever the probe stands."""
    if probe.when is not None and not isinstance(probe.when, Expression):
        raise ToolError(
            f"`when` takes a condition such as Arg.reg(name) == 0, not {probe.when!r}; "
            "a counter in one must come from self.counter(live=True)"
        )
    if probe.kinds:
        inline = Binary if isinstance(probe, Call) else Expression
        for part in (probe.when, *(arg for arg in probe.args if isinstance(arg, inline))):
            for leaf in () if part is None else part.leaves():
                if leaf.is_object:
                    raise ToolError(f"{leaf!r} can only be passed, as it is, to insert_call")
    if isinstance(probe, Call):
        if not callable(probe.function):
            raise ToolError(f"insert_call takes a function, not {probe.function!r}")
        check_arity(probe.function, len(probe.args), "the probe's")
    elif isinstance(probe, Record):
        if not isinstance(probe.buffer, Buffer):
            raise ToolError("insert_record takes a buffer from self.buffer(function)")
        if not probe.buffer.limit:  # its first probe
            check_arity(probe.buffer.consumer, 1, "the buffer's")
        for arg in probe.args:
            if not isinstance(arg, (int, Expression)):
                raise ToolError(f"a record holds Args and integers, not {arg!r}")
        if not probe.buffer.limit or len(probe.args) != len(probe.buffer.fields):
            probe.buffer.shape(
                [a.field_name if isinstance(a, Arg) else "value" for a in probe.args]
            )


def check_edit(ins: Instruction, code: bytes) -> None:
    architecture = ins.routine.image.architecture
    if not code:
        is_stuck = not (ins.continues or architecture.finds_code)
        refusal = "control never goes on after it" if is_stuck else None
    elif len(code) != ins.size:
        refusal = f"the new code must have its size, {ins.size} bytes, and has {len(code)}"
    else:
        refusal = architecture.replacement_refusal(ins, code)
    if refusal:
        raise ToolError(f"cannot {'replace' if code else 'delete'} {ins!r}: {refusal}")


def check_args(probe: Probe, place: Place, holder: Holder) -> None:
    routine = holder if isinstance(holder, Routine) else holder.routine
    architecture = routine.image.architecture
    for arg in probe.leaves():
        if refusal := _guest_refusal(arg, architecture) or _place_refusal(arg, place, holder):
            raise ToolError(f"cannot give {arg!r} at {holder!r}: {refusal}")


def _guest_refusal(arg: Arg, architecture: Architecture) -> str | None:
    if arg.kind in (ArgKind.THREAD_ID, ArgKind.PROCESS_ID) and not architecture.has_threads:
        return f"{architecture.name} has no threads; test architecture.has_threads"
    if arg.kind in LANE_KINDS and architecture.lanes == 1:
        return f"{architecture.name} has no lanes; test architecture.lanes"
    if arg.kind is ArgKind.REGISTER and arg.register not in architecture.readable_registers:
        return unknown_name("readable register", arg.register, architecture.readable_registers)
    if arg.kind is ArgKind.FUNCTION_ARG and arg.position not in range(architecture.function_args):
        return f"{architecture.name} has arguments 0 to {architecture.function_args - 1}"
    return None


def _place_refusal(arg: Arg, place: Place, holder: Holder) -> str | None:
    kind = arg.kind
    ins = holder if isinstance(holder, Instruction) else None
    calls = ins is not None and (ins.is_call or ins.is_syscall)
    if kind in MEMORY_KINDS:
        if ins is None or not (ins.is_load or ins.is_store):
            return "it does not access memory; test is_load and is_store"
        if kind in (ArgKind.MEM_VALUE, ArgKind.MEM_BYTES) and place is Place.BEFORE:
            return "the value is known only at AFTER"
    elif kind in (ArgKind.BRANCH_TAKEN, ArgKind.BRANCH_TARGET):
        if ins is None or not ins.can_be_taken:
            return "it is not a jump, local call, tail call or return; test can_be_taken"
    elif kind is ArgKind.FUNCTION_ARG:
        at_start = ins is not None and ins.pc == ins.routine.pc and place is Place.BEFORE
        if not (place is Place.ENTRY or at_start or (calls and place is not Place.AFTER)):
            return "arguments exist before a call and at a routine's entry"
    elif kind is ArgKind.RETURN_VALUE:
        returns = ins is not None and ins.is_return
        if not (place is Place.EXIT or returns or (calls and place is Place.AFTER)):
            return "a result exists after a call, at a return and at a routine's exit"
    elif kind in (ArgKind.SYSCALL_NUMBER, ArgKind.TRANSFERS):
        if not (ins and (ins.may_be_syscall if kind is ArgKind.TRANSFERS else ins.is_syscall)):
            return "it is not a system call or helper call; test is_syscall"
        if kind is ArgKind.TRANSFERS and place is not Place.AFTER:
            return "they are known only at AFTER"
    return None


def check_arity(function: Callable[..., object], count: int, whose: str) -> None:
    plain = function.__func__ if isinstance(function, MethodType) else function
    if isinstance(plain, FunctionType):
        problem = _cached_arity_problem(plain, count + (plain is not function))
    else:
        problem = _arity_problem(function, count)
    if problem:
        name = getattr(function, "__name__", repr(function))
        raise ToolError(f"{name} cannot take {whose} {count} argument(s): {problem}")


def _arity_problem(function: Callable[..., object], count: int) -> str | None:
    try:
        signature = inspect.signature(function)
    except ValueError:  # a built-in that does not say
        return None
    try:
        signature.bind(*range(count))
    except TypeError as error:
        return str(error)
    return None


_cached_arity_problem = lru_cache(maxsize=64)(_arity_problem)
