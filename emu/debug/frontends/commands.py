"""gdb's commands, and a few of emu's own. Each is a method that yields lines."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from emu.debug.cursor import Cursor, Stop
from emu.debug.data.values import formatted
from emu.debug.frontends import wording
from emu.debug.moves.steps import Unit
from emu.debug.sources import SourceFile, read_source
from emu.errors import UsageError, unknown_name
from emu.instrument.image import SourceLine

Command = Callable[[str], Iterable[str]]

_STEPS: dict[str, tuple[Unit, bool]] = {
    "step": ("line", False),
    "next": ("line", True),
    "stepi": ("instruction", False),
    "nexti": ("instruction", True),
    "finish": ("call", True),
}
_SHORT = "b=break c=continue d=delete f=frame h=help i=info l=list n=next p=print q=quit r=run "
_SHORT += "s=step si=stepi ni=nexti bt=backtrace where=backtrace exit=quit rc=reverse-continue "
_SHORT += "rs=reverse-step rn=reverse-next rsi=reverse-stepi rni=reverse-nexti"
_SHORT_FORMS = dict(pair.split("=") for pair in _SHORT.split())
_SIZES = {"b": 1, "h": 2, "w": 4, "g": 8}
_LISTED, _AROUND, _MOST_EXAMINED = 10, 2, 1 << 16
HELP = """\
break PLACE [if CONDITION]   PLACE is FUNCTION, FILE:LINE, LINE or *ADDRESS
watch WHAT [if CONDITION]    a variable, *ADDRESS, $REGISTER or MAP[KEY]; also rwatch, awatch
delete [NUMBER...]           remove breakpoints and watchpoints
continue, step, next, stepi, nexti, finish
                             each has a reverse- form, and takes a count
run                          continue from the start
goto INVOCATION [COUNT]      to where it has run COUNT instructions
group [THREADGROUP] GROUP    to a shader's SIMD group
print[/x] EXPRESSION         C, with $REGISTER, $invocation and MAP[KEY]
x[/16xb] ADDRESS             memory; the formats are x d u o t c s i, and the sizes b h w g
origin WHAT                  what last wrote a variable, register, address or map entry
info locals, args, variables, registers, breakpoints, threads
backtrace, frame N, up, down
list [PLACE], disassemble, packet, map [NAME], quit"""


class Commands:
    def __init__(self, cursor: Cursor) -> None:
        self.cursor, self.has_quit = cursor, False
        self._frame = self._printed = 0
        self._listed: SourceLine | None = None  # where `list` goes on
        self._sources: dict[str, SourceFile] = {}
        self._topics: dict[str, Command] = {
            "locals": partial(self._variables, False),
            "args": partial(self._variables, True),
            "variables": lambda _: (f"{v.name} = {wording.value(v)}" for v in cursor.globals()),
            "registers": self._registers,
            "breakpoints": self._points,
            "watchpoints": self._points,
            "threads": self._threads,
        }
        self.table: dict[str, Command] = {
            name[4:]: getattr(self, name) for name in dir(self) if name.startswith("_do_")
        }
        self.table |= {"help": lambda _: [HELP], "up": partial(self._climb, 1)}
        self.table["down"] = partial(self._climb, -1)
        for name, accesses in (("watch", "change"), ("rwatch", "read"), ("awatch", "any")):
            self.table[name] = partial(self._watch, accesses)
        for prefix, reverse in (("", False), ("reverse-", True)):
            self.table[prefix + "continue"] = partial(self._move, cursor.resume, reverse, False)
            for name, (unit, over) in _STEPS.items():
                move = partial(cursor.step, unit, over=over)
                self.table[prefix + name] = partial(self._move, move, reverse, name.endswith("i"))

    def run(self, line: str) -> Iterable[str]:
        found = re.fullmatch(r"\s*([\w-]*)\s*(.*?)\s*", line, re.DOTALL)
        assert found
        word, rest = found.groups()
        if not word and rest[:1] in ("", "#"):
            return ()
        return _choose("command", _SHORT_FORMS.get(word, word or rest), self.table)(rest)

    def completions(self, before: str) -> list[str]:
        """The words that may follow."""
        cursor, words = self.cursor, before.split()
        if not words:
            return [*self.table]
        command = _SHORT_FORMS.get(words[0], words[0])
        if command == "info":
            return [*self._topics]
        if command in ("break", "list"):
            return [r.name for image in cursor.images if image.is_main for r in image.routines]
        names = (v.name for v in (*cursor.variables(self._frame), *cursor.globals()))
        return cursor.map_names + ([] if command == "map" else [*names, *cursor.registers])

    def greeting(self) -> Iterator[str]:
        saved = self.cursor.saved
        count = saved.invocations
        yield f"{saved.program.name}: {count:,} invocation{'s' * (count != 1)}"
        if fault := (saved.report or {}).get("fault"):
            yield f"The run faulted: {fault.splitlines()[0]}"
            yield "`continue` goes to the fault, and `reverse-step` goes back from there."
        yield from self._here()

    def _here(self, shows_instruction: bool = False) -> Iterator[str]:
        cursor = self.cursor
        frame, where = cursor.frames[self._frame], wording.position(cursor.position)
        if cursor.images[0].architecture.lanes > 1:
            where += ", threadgroup {}, group {}".format(*cursor.state.strand)
        yield f"{wording.frame(frame)} ({where})"
        self._listed, source = None, frame.source
        lines = [*self._lines(source, source.line - _AROUND, 2 * _AROUND + 1)] if source else []
        yield from lines
        if (shows_instruction or not lines) and not self._frame:
            yield f"=> {wording.instruction(cursor.instruction)}"

    def _lines(self, source: SourceLine, first: int, count: int) -> Iterator[str]:
        if source.file not in self._sources:
            self._sources[source.file] = read_source(source, self.cursor.images)
        lines, here = self._sources[source.file].lines, self.cursor.frames[self._frame].source
        for number in filter(lines.__contains__, range(first, first + count)):
            mark = "=>" if here and here[:2] == (source.file, number) else ""
            yield f"{mark:2} {number:<4} {lines[number]}".rstrip()

    def _move(
        self, move: Callable[..., Stop], reverse: bool, shows_instruction: bool, count: str
    ) -> Iterator[str]:
        stop, self._frame = Stop("step"), 0
        for _ in range(*_numbers(count or "1", "a count", 1)):
            stop = move(reverse=reverse)
            if stop.reason != "step" and not (stop.point and move == self.cursor.resume):
                break
        yield from wording.stop(stop, self.cursor, reverse)
        yield from self._here(shows_instruction)

    def _do_run(self, _: str) -> Iterator[str]:
        self.cursor.goto(0)
        return self._move(self.cursor.resume, False, False, "")

    def _do_goto(self, rest: str) -> Iterator[str]:
        self.cursor.goto(*_numbers(rest, "an invocation, and perhaps a count of instructions", 2))
        self._frame = 0
        return self._here()

    def _do_group(self, rest: str) -> Iterator[str]:
        numbers = _numbers(rest, "a SIMD group, perhaps after its threadgroup", 2)
        self.cursor.goto_group(*[self.cursor.state.strand[0], *numbers][-2:])
        self._frame = 0
        return self._here()

    def _do_break(self, rest: str) -> Iterator[str]:
        where, condition = _conditional(rest)
        point = self.cursor.break_at(where or self.cursor.pc, condition)
        found = self.cursor.instructions_at(point.spot)
        line = f": {point.spot.file}:{point.spot.line}" if point.spot.file else ""
        places = ", ".join(f"{ins.pc:#x}" for ins in found) or "code that is not loaded yet"
        yield f"Breakpoint {point.number} at {places}{line}"

    def _watch(self, accesses: str, rest: str) -> Iterator[str]:
        what, condition = _conditional(re.sub(r"^-l(ocation)? ", "", rest))
        point = self.cursor.watch(what, condition, frame=self._frame, accesses=accesses)
        yield f"Watchpoint {point.number}: {point.text}"

    def _do_delete(self, rest: str) -> Iterable[str]:
        for number in _numbers(rest, "numbers", len(rest)) if rest else [*self.cursor.points]:
            self.cursor.delete(number)
        return ()

    def _do_print(self, rest: str) -> Iterator[str]:
        format, expression = _formatted(rest)
        value = self.cursor.evaluate(expression, self._frame)
        has_lanes = value.register and len(self.cursor.state.lanes(value.register)) > 1
        text = wording.lanes(self.cursor, value.register or "") if has_lanes else value.text(format)
        self._printed += 1
        yield f"${self._printed} = {text}"

    def _do_x(self, rest: str) -> Iterator[str]:
        format, expression = _formatted(rest)
        found = re.fullmatch(r"([0-9]{0,9})([a-z]*)", format)
        if not found or (count := int(found[1] or 1)) > _MOST_EXAMINED:
            raise UsageError(f"x takes a format such as /16xb, with up to {_MOST_EXAMINED:,} units")
        cursor, address = self.cursor, int(self.cursor.evaluate(expression, self._frame))
        letter = next((each for each in found[2] if each not in _SIZES), "x")
        size = next(
            (_SIZES[each] for each in found[2] if each in _SIZES), 1 if letter == "c" else 4
        )
        if letter == "i":
            yield from map(wording.instruction, cursor.disassemble(address, count))
        elif letter == "s":
            for _ in range(count):
                text = cursor.state.read_string(address)
                yield f'{address:#x}: "{repr(text)[2:-1]}"'
                address += len(text) + 1
        else:
            end, row = address + count * size, 8 if size == 1 else 16
            for start in range(address, end, row):
                units = range(start, min(start + row, end), size)
                numbers = (int.from_bytes(cursor.read(at, size), "little") for at in units)
                texts = (
                    f"{n:#0{2 + 2 * size}x}" if letter == "x" else formatted(n, size, letter)
                    for n in numbers
                )
                yield f"{start:#x}: {' '.join(texts)}"

    def _do_origin(self, rest: str) -> Iterator[str]:
        return wording.origin(self.cursor.origin(rest, self._frame), rest)

    def _do_info(self, rest: str) -> Iterable[str]:
        topic, _, rest = rest.partition(" ")
        return _choose("topic", topic, self._topics)(rest)

    def _variables(self, parameters: bool, _: str) -> list[str]:
        found = self.cursor.variables(self._frame, parameters=parameters)
        none = "No arguments." if parameters else "No locals."
        return [f"{each.name} = {wording.value(each)}" for each in found] or [none]

    def _registers(self, names: str) -> Iterator[str]:
        cursor, has_lanes = self.cursor, self.cursor.images[0].architecture.lanes > 1
        if has_lanes and not cursor.registers:
            raise UsageError("with no --grid a shader computes no values")
        if has_lanes:
            yield f"{'mask':8} {cursor.state.active_mask:#010x}"
        for name in names.replace("$", "").split() or cursor.registers:
            number = cursor.state.register(name)
            text = f"{number:<#18x} {cursor.locate(number) or formatted(number, 8, 'd')}"
            yield f"{name:8} {wording.lanes(cursor, name) if has_lanes else text}"

    def _points(self, _: str) -> list[str]:
        points = self.cursor.points.items()
        lines = [f"{n} {type(point).__name__.lower()} {point.text}" for n, point in points]
        return lines or ["No breakpoints or watchpoints."]

    def _threads(self, _: str) -> list[str]:
        state = self.cursor.state
        return [
            f"{'*' if id == state.strand[1] else ' '} {id} {name} (process {process})"
            for id, (process, name) in state.inspector.threads().items()
        ] or ["This guest has no threads."]

    def _do_backtrace(self, _: str) -> Iterator[str]:
        return (f"#{n} {wording.frame(frame)}" for n, frame in enumerate(self.cursor.frames))

    def _do_frame(self, rest: str) -> Iterator[str]:
        (number,) = _numbers(rest, "a frame's number", 1) if rest else [self._frame]
        return self._select(number)

    def _climb(self, direction: int, rest: str) -> Iterator[str]:
        return self._select(self._frame + direction * _numbers(rest or "1", "a count", 1)[0])

    def _select(self, number: int) -> Iterator[str]:
        self.cursor.check_frame(number)
        self._frame = number
        return self._here()

    def _do_list(self, rest: str) -> list[str]:
        cursor, source = self.cursor, self.cursor.frames[self._frame].source
        if rest:
            spot = cursor.find(rest)
            source = next((ins.source for ins in cursor.instructions_at(spot)), None)
            source = source and source._replace(
                file=spot.file or source.file, line=spot.line or source.line
            )
        if not source:
            raise UsageError("there is no source here; try disassemble")
        if rest or not self._listed:
            self._listed = source._replace(line=max(source.line - _LISTED // 2, 1))
        start, self._listed = self._listed, self._listed._replace(line=self._listed.line + _LISTED)
        anchor = source if source.file == start.file else start
        return [*self._lines(anchor, start.line, _LISTED)] or [f"No more text of {start.file}."]

    def _do_disassemble(self, rest: str) -> Iterator[str]:
        cursor = self.cursor
        found = cursor.instructions_at(cursor.find(rest)) if rest else [cursor.instruction]
        for ins in found[0].routine.instructions if found else ():
            yield f"{'=>' if ins.pc == cursor.pc else '  '} {wording.instruction(ins)}"

    def _do_packet(self, _: str) -> list[str]:
        if (packet := self.cursor.packet) is None:
            raise UsageError("this program has no packet")
        return [f"{len(packet)} bytes", *map("  ".join, wording.dump(packet))]

    def _do_map(self, name: str) -> list[str]:
        if not name:
            return self.cursor.map_names or ["No maps."]
        return [f"{key}: {text}" for key, text in wording.entries(self.cursor.map(name))] or [
            "Nothing to show."
        ]

    def _do_quit(self, _: str) -> Iterable[str]:
        self.has_quit = True
        return ()


def _choose(what: str, word: str, table: dict[str, Command]) -> Command:
    """Any start of a name will do, if it is the start of no other."""
    fitting = [word] if word in table else sorted(name for name in table if name.startswith(word))
    if len(fitting) > 1:
        raise UsageError(f"which {what}: {', '.join(fitting)}?")
    if not fitting:
        raise UsageError(unknown_name(what, word, table))
    return table[fitting[0]]


def _numbers(text: str, wanted: str, most: int) -> list[int]:
    words = text.replace(",", "").split()
    if not 0 < len(words) <= most or not all(re.fullmatch(r"[0-9]{1,18}", w) for w in words):
        raise UsageError(f"give {wanted}")
    return [int(word) for word in words]


def _conditional(text: str) -> tuple[str, str | None]:
    subject, *condition = re.split(r"(?:^|\s)if\b", text, maxsplit=1)
    if condition and not condition[0].strip():
        raise UsageError("give a condition after `if`")
    return subject.strip(), condition[0].strip() if condition else None


def _formatted(text: str) -> tuple[str, str]:
    found = re.match(r"/(\w*)", text)
    return (found[1], text[found.end() :]) if found else ("", text)
