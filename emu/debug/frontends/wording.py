"""What the cursor finds, as lines of text."""

from collections.abc import Iterator
from os.path import basename
from typing import Any

from emu.debug.cursor import Cursor, Origin, Stop
from emu.debug.data.state import Position, StackFrame
from emu.debug.data.values import Value
from emu.errors import Error
from emu.instrument.image import Instruction
from emu.instrument.table import inline

_ROW = 16


def position(at: Position) -> str:
    return f"invocation {at.invocation}, instruction {at.instructions}"


def frame(of: StackFrame) -> str:
    where = f" at {basename(of.source.file)}:{of.source.line}" if of.source else ""
    return f"{of.pc:#x} in {of.function}{where}"


def instruction(ins: Instruction) -> str:
    return f"{ins.pc:#x} <{ins.routine.name}+{ins.pc - ins.routine.pc}>: {ins.text}"


def value(of: Value | None) -> str:
    try:
        return "<unreadable>" if of is None else str(of)
    except Error as error:
        return f"<{error}>"


def stop(why: Stop, cursor: Cursor, reverse: bool) -> Iterator[str]:
    if why.point:
        yield f"{why.reason.capitalize()} {why.point.number}: {why.point.text}"
    if why.problem:
        yield f"Its condition has no value here: {why.problem}"
    if why.reason == "watchpoint":
        old, new = (why.new, why.old) if reverse else (why.old, why.new)
        yield from (f"Old value = {value(old)}", f"New value = {value(new)}")
    elif why.fault:
        yield f"This instruction faults: {why.fault.reason}"
    if why.reason == "end" and not cursor.saved.complete:
        yield "The trace is cut short here."
    elif why.reason in ("start", "end"):
        yield f"This is the {why.reason} of the trace."


def origin(found: Origin | None, what: str) -> Iterator[str]:
    if found is None:
        yield f"Nothing has written {what}: it came with the input or the start state."
        return
    writer = found.call or found.frames[0].function
    yield f"{what} was last written by {writer}, in {position(found.position)}"
    yield f"  {instruction(found.instruction)}"
    yield from (f"  #{n} {frame(each)}" for n, each in enumerate(found.frames))
    yield f"To go there: goto {found.position.invocation} {found.position.instructions}"


def lanes(cursor: Cursor, register: str) -> str:
    """Those that are masked off are in brackets."""
    state = cursor.state
    each = enumerate(state.lanes(register))
    return " ".join(hex(v) if state.active_mask >> n & 1 else f"({v:#x})" for n, v in each)


def dump(data: bytes) -> Iterator[tuple[str, str]]:
    """Each row's offset and bytes."""
    return ((f"{at:04x}", data[at : at + _ROW].hex(" ")) for at in range(0, len(data), _ROW))


def entries(content: Any) -> Iterator[tuple[str, str]]:
    """Of a map: each key, or else position, with its value."""
    for n, item in enumerate(content.items() if isinstance(content, dict) else content or ()):
        match item:
            case {"key": key, "value": held} | tuple((key, held)):
                yield inline(key), inline(held)
            case _:
                yield str(n), inline(item)
