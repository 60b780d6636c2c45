"""The Debug Adapter Protocol. Each request is the method `_on_` and its name in lower case."""

import base64
import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import IO

from emu.debug.cursor import Cursor, Stop
from emu.debug.data.values import Value
from emu.debug.frontends import wording
from emu.debug.frontends.commands import Commands
from emu.debug.frontends.tree import Data, Tree
from emu.debug.moves.scout import Breakpoint, Watchpoint
from emu.debug.moves.steps import Unit
from emu.debug.sources import SourceFile, read_source
from emu.errors import Error, UsageError
from emu.instrument.image import Instruction, SourceLine

MAX_MESSAGE_BYTES = 16 << 20
MAX_INSTRUCTIONS = 1 << 14  # in one reply
_THREAD = 1  # stands for whichever is running
_SUPPORTED = """ConfigurationDoneRequest StepBack FunctionBreakpoints ConditionalBreakpoints
    DataBreakpoints InstructionBreakpoints DisassembleRequest SteppingGranularity ReadMemoryRequest
    EvaluateForHovers"""
_REASONS = {"breakpoint": "breakpoint", "watchpoint": "data breakpoint", "fault": "exception"}
_ACCESSES = {"write": "change", "read": "read", "readWrite": "any"}


class Adapter:
    def __init__(
        self,
        opener: Callable[[str | None, str | None], Cursor],
        requests: IO[bytes],
        replies: IO[bytes],
    ) -> None:
        """`opener` is given the trace and the program that the editor names, if it does."""
        self._open, self._requests, self._replies = opener, requests, replies
        self._commands: Commands | None = None
        self._numbers, self._events = count(1), list[tuple[str, Data]]()
        self._first_line = self._first_column = 1
        self._groups: dict[str, list[int]] = {}  # the points that one request sets, and replaces
        self._sources: dict[str, SourceFile] = {}
        self._watchable: dict[str, Value] = {}  # by dataId
        self._stops_on_entry, self._has_ended = True, False
        self._keeps_names = False  # of threads, so that a position in one would go stale

    def serve(self) -> None:
        try:
            for body in self._read():
                self._answer(body)
                if self._has_ended:
                    return
        finally:
            if self._commands:
                self._cursor.close()

    def _read(self) -> Iterator[bytes]:
        size = 0
        while line := self._requests.readline(MAX_MESSAGE_BYTES):
            if found := re.search(rb"content-length: *([0-9]{1,12})\s*$", line, re.IGNORECASE):
                size = int(found[1])
            elif not line.strip():
                yield self._requests.read(size) if size <= MAX_MESSAGE_BYTES else b""
                size = 0

    def _answer(self, body: bytes) -> None:
        reply: Data = {"type": "response", "request_seq": 1, "command": "", "success": False}
        try:
            match json.loads(body):
                case {"seq": int(number), "command": str(command)} as request:
                    reply |= {"request_seq": number, "command": command}
                case _:
                    raise UsageError("a request needs a seq and a command")
            if not (method := getattr(self, f"_on_{command.lower()}", None)):
                raise UsageError(f"emu has no request {command!r:.80}")
            reply |= {"body": method(request.get("arguments") or {}) or {}, "success": True}
        except Error as error:
            reply |= {"message": str(error), "body": {}}
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
            reply |= {"message": f"the request is malformed: {error!r:.200}", "body": {}}
        self._send(reply)
        while self._events:
            event, details = self._events.pop(0)
            self._send({"type": "event", "event": event, "body": details})

    def _send(self, message: Data) -> None:
        data = json.dumps({"seq": next(self._numbers), **message}).encode()
        self._replies.write(b"Content-Length: %d\r\n\r\n%s" % (len(data), data))
        self._replies.flush()

    @property
    def _cursor(self) -> Cursor:
        if not self._commands:
            raise UsageError("launch a trace first")
        return self._commands.cursor

    # The session

    def _on_initialize(self, given: Data) -> Data:
        self._first_line = int(given.get("linesStartAt1") is not False)
        self._first_column = int(given.get("columnsStartAt1") is not False)
        self._keeps_names = given.get("clientID") == "neovim"
        return {f"supports{name}": True for name in _SUPPORTED.split()}

    def _on_launch(self, given: Data) -> None:
        if self._commands:
            raise UsageError("a trace is open already")
        self._commands = Commands(
            self._open(given.get("trace") or given.get("program"), given.get("prog"))
        )
        self._tree, self._stops_on_entry = Tree(self._cursor), given.get("stopOnEntry", True)
        self._events.append(("initialized", {}))

    def _on_configurationdone(self, given: Data) -> None:
        self._stopped(Stop("start") if self._stops_on_entry else self._cursor.resume(), False)

    def _on_disconnect(self, given: Data) -> None:
        self._has_ended = True

    def _on_threads(self, given: Data) -> Data:
        is_told = self._commands and not self._keeps_names
        name = wording.position(self._cursor.position) if is_told else "emu"
        return {"threads": [{"id": _THREAD, "name": name}]}

    # Moving

    def _step(self, given: Data, unit: Unit, over: bool, reverse: bool = False) -> None:
        if unit == "line" and given.get("granularity") == "instruction":
            unit = "instruction"
        self._stopped(self._cursor.step(unit, over=over, reverse=reverse), reverse)

    def _on_next(self, given: Data) -> None:
        self._step(given, "line", over=True)

    def _on_stepin(self, given: Data) -> None:
        self._step(given, "line", over=False)

    def _on_stepout(self, given: Data) -> None:
        self._step(given, "call", over=True)

    def _on_stepback(self, given: Data) -> None:
        self._step(given, "line", over=given.get("granularity") != "instruction", reverse=True)

    def _on_continue(self, given: Data) -> None:
        self._stopped(self._cursor.resume(), False)

    def _on_reversecontinue(self, given: Data) -> None:
        self._stopped(self._cursor.resume(reverse=True), True)

    def _on_pause(self, given: Data) -> None:
        """A move has ended by the time that this is read."""

    def _stopped(self, stop: Stop, reverse: bool) -> None:
        self._tree = Tree(self._cursor)
        reason = "entry" if stop.reason == "start" else _REASONS.get(stop.reason, "step")
        details: Data = {"reason": reason, "threadId": _THREAD, "allThreadsStopped": True}
        if text := "\n".join(wording.stop(stop, self._cursor, reverse)):
            details["text"] = text
            self._events.append(("output", {"category": "console", "output": text + "\n"}))
        if stop.point:
            details["hitBreakpointIds"] = [stop.point.number]
        self._events.append(("stopped", details))

    # Breakpoints

    def _replace(
        self, group: str, wanted: list[Data], make: Callable[[Data], Breakpoint | Watchpoint]
    ) -> Data:
        for number in self._groups.pop(group, ()):
            self._cursor.points.pop(number, None)
        made: list[Data] = []
        for each in wanted:
            try:
                point = make(each)
            except Error as error:
                made.append({"verified": False, "message": str(error)})
                continue
            self._groups.setdefault(group, []).append(point.number)
            made.append({"verified": True, "id": point.number})
            if isinstance(point, Breakpoint) and point.spot.line:
                made[-1]["line"] = point.spot.line - 1 + self._first_line
        return {"breakpoints": made}

    def _break(self, where: Callable[[Data], str | int], each: Data) -> Breakpoint:
        return self._cursor.break_at(where(each), each.get("condition"))

    def _on_setbreakpoints(self, given: Data) -> Data:
        file = given["source"].get("path") or given["source"]["name"]
        make = partial(self._break, lambda each: f"{file}:{each['line'] + 1 - self._first_line}")
        return self._replace(f"file {file}", given.get("breakpoints") or [], make)

    def _on_setfunctionbreakpoints(self, given: Data) -> Data:
        return self._replace(
            "functions", given["breakpoints"], partial(self._break, lambda each: each["name"])
        )

    def _on_setinstructionbreakpoints(self, given: Data) -> Data:
        make = partial(self._break, partial(_address, key="instructionReference"))
        return self._replace("instructions", given["breakpoints"], make)

    def _on_setexceptionbreakpoints(self, given: Data) -> None:
        """A fault always stops it."""

    def _on_databreakpointinfo(self, given: Data) -> Data:
        name, parent = given["name"], given.get("variablesReference")
        try:
            value = (
                self._tree.value(parent, name)
                if parent
                else self._cursor.evaluate(name, _frame(given))
            )
            self._cursor.delete(self._cursor.watch(value).number)  # to see that it can be
        except Error as error:
            return {"dataId": None, "description": str(error)}
        self._watchable[id := f"{len(self._watchable)} {name}"] = value
        is_memory = value.address is not None and not value.entry
        return {
            "dataId": id,
            "description": name,
            "accessTypes": [*_ACCESSES][: 3 if is_memory else 1],
        }

    def _on_setdatabreakpoints(self, given: Data) -> Data:
        def make(each: Data) -> Watchpoint:
            accesses = _ACCESSES[each.get("accessType") or "write"]
            value = self._watchable.get(each["dataId"]) or str(each["dataId"])
            return self._cursor.watch(value, each.get("condition"), accesses=accesses)

        return self._replace("data", given["breakpoints"], make)

    # Looking

    def _on_stacktrace(self, given: Data) -> Data:
        frames = [
            {
                "id": n,
                "name": frame.function,
                "instructionPointerReference": hex(frame.pc),
                "line": 0,
                "column": 0,
            }
            | self._place(frame.source, "source")
            for n, frame in enumerate(self._cursor.frames, 1)
        ]
        chosen = frames[given.get("startFrame") or 0 :][: given.get("levels") or None]
        return {"stackFrames": chosen, "totalFrames": len(frames)}

    def _place(self, line: SourceLine | None, key: str) -> Data:
        if line is None:
            return {}
        if line.file not in self._sources:
            self._sources[line.file] = read_source(line, self._cursor.images)
        path, lines = self._sources[line.file]
        source: Data = {"name": path.name, "path": str(path)} if path else {"name": line.file}
        if lines and not path:
            source["sourceReference"] = [*self._sources].index(line.file) + 1
        column = max(line.column, 1) - 1 + self._first_column
        return {key: source, "line": line.line - 1 + self._first_line, "column": column}

    def _on_source(self, given: Data) -> Data:
        lines = [*self._sources.values()][given["sourceReference"] - 1].lines
        return {"content": "".join(lines.get(n, "") + "\n" for n in range(1, max(lines) + 1))}

    def _on_scopes(self, given: Data) -> Data:
        self._cursor.check_frame(_frame(given))
        return {"scopes": self._tree.scopes(_frame(given))}

    def _on_variables(self, given: Data) -> Data:
        found = self._tree.children(given["variablesReference"])
        return {"variables": found[given.get("start") or 0 :][: given.get("count") or None]}

    def _on_evaluate(self, given: Data) -> Data:
        """In the console, `-` starts one of the terminal's commands."""
        text, cursor = given["expression"], self._cursor
        if given.get("context") == "repl" and self._commands and re.match(r"-[a-z]", text):
            before, result = cursor.position, "\n".join(self._commands.run(text[1:]))
            if cursor.position != before:
                self._stopped(Stop("step"), False)
            return {"result": result, "variablesReference": 0}
        node = self._tree.node(text, cursor.evaluate(text, _frame(given)))
        del node["name"]
        return {"result": node.pop("value"), **node}

    def _on_readmemory(self, given: Data) -> Data:
        address, size = _address(given), given["count"]
        data = self._cursor.state.read_some(address, size)
        found = {"address": hex(address), "data": base64.b64encode(data).decode()}
        return found | {"unreadableBytes": size - len(data)}

    def _on_disassemble(self, given: Data) -> Data:
        """The reply has just as many as were asked for, with blanks where there is no code."""
        address, size = _address(given), min(given["instructionCount"], MAX_INSTRUCTIONS)
        skipped = max(min(given.get("instructionOffset") or 0, MAX_INSTRUCTIONS), -MAX_INSTRUCTIONS)
        before = self._cursor.disassemble(address, min(skipped, 0))
        listed: list[Instruction | None] = [None] * (max(-skipped, 0) - len(before))
        listed += (
            *before,
            *self._cursor.disassemble(address, max(size + skipped, 0)),
            *[None] * size,
        )
        blank = {"address": "-1", "instruction": "", "presentationHint": "invalid"}
        return {
            "instructions": [
                self._listed(ins) if ins else blank for ins in listed[max(skipped, 0) :][:size]
            ]
        }

    def _listed(self, ins: Instruction) -> Data:
        row = {
            "address": hex(ins.pc),
            "instructionBytes": ins.raw.hex(" "),
            "instruction": ins.text,
        }
        return row | {"symbol": ins.routine.name} | self._place(ins.source, "location")


def _frame(given: Data) -> int:
    return int(given.get("frameId") or 1) - 1


def _address(given: Data, key: str = "memoryReference") -> int:
    return int(given[key], 0) + int(given.get("offset") or 0)
