"""System calls, or an eBPF program's helper calls."""

import errno
import mmap
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from emu import (
    Arg,
    Context,
    Data,
    Instruction,
    IPoint,
    Signal,
    Thread,
    Tool,
    ToolError,
    paragraphs,
    table,
)

_MOST_ARGUMENTS = 6
_MOST_ERRORS = 4095
_STARTS_AGAIN = range(-514, -511)  # results that no program sees
_CURRENT_FOLDER = -100
_OPEN_MODES = ("O_RDONLY", "O_WRONLY", "O_RDWR", "O_ACCMODE")
# Those that have one value on every ISA.
_OPEN_FLAGS = {
    "O_CREAT": 0o100,
    "O_EXCL": 0o200,
    "O_NOCTTY": 0o400,
    "O_TRUNC": 0o1000,
    "O_APPEND": 0o2000,
    "O_NONBLOCK": 0o4000,
    "O_CLOEXEC": 0o2000000,
}
_PROTECTIONS = {name: getattr(mmap, name) for name in ("PROT_READ", "PROT_WRITE", "PROT_EXEC")}


class Strace(Tool):
    """List each system call or helper call, with its arguments and result.

    limit: how many of the first calls the result keeps; every call is an event
    width: bytes shown of each buffer
    """

    def __init__(self, limit: int = 1000, width: int = 32) -> None:
        self._limit, self._width = limit, max(width, 0)
        self._calls: list[Data] = []
        self._counts: Counter[str] = Counter()
        self._errors: Counter[str] = Counter()
        # Begun and not ended, with the kinds of their parameters. A helper may call back.
        self._open: list[tuple[Data, Sequence[str]]] = []
        self._stacks: dict[Thread, list[tuple[Data, Sequence[str]]]] = {}
        self._signals: list[Data] = []
        self._who: Data = {}
        self._prefix = ""

    def on_thread_switch(self, thread: Thread) -> None:
        self._open, self._who = self._stacks.setdefault(thread, []), {"thread": thread.index}
        self._prefix = f"[pid {thread.id}] " if thread.index else ""

    def on_thread_end(self, thread: Thread) -> None:
        self.on_end(thread)
        del self._stacks[thread]

    def on_signal(self, signal: Signal) -> None:
        entry = {"name": signal.name, "text": f"{self._prefix}--- {signal.name} ---", **self._who}
        if len(self._calls) + len(self._signals) < self._limit:
            self._signals.append({**entry, "after": len(self._calls)})
        self.emit("signal", **entry)

    def on_ins(self, ins: Instruction) -> None:
        if ins.is_syscall:
            count = min(ins.routine.image.architecture.function_args, _MOST_ARGUMENTS)
            values = (Arg.SYSCALL_NUMBER, *map(Arg.function_arg, range(count)))
            ins.insert_call(IPoint.BEFORE, self._begin, Arg.CONTEXT, ins, *values)
            ins.insert_call(IPoint.AFTER, self._end, Arg.CONTEXT, Arg.PC, Arg.RETURN_VALUE)
            if ins.is_tail_call:
                ins.insert_call(IPoint.TAKEN_BRANCH, self._close)

    def on_end(self, run: object) -> None:
        while self._open:
            self._close()

    def finish(self) -> Data:
        return {
            "total": self._counts.total(),
            "counts": dict(self._counts.most_common()),
            "errors": dict(self._errors),
            "calls": self._calls,
            **({"signals": self._signals} if self._signals else {}),
        }

    def render(self, result: Data) -> str:
        lines = [call["text"] for call in result["calls"]]
        if more := result["total"] - len(lines):
            lines.append(f"... and {more:,} more; raise `limit`, or see them all with --events")
        for signal in reversed(result.get("signals", ())):
            lines.insert(signal["after"], signal["text"])
        rows = [(name, n, result["errors"].get(name, 0)) for name, n in result["counts"].items()]
        summary = table(("call", "times", "errors"), rows) if rows else "no calls"
        return paragraphs("\n".join(lines), summary)

    def _begin(self, context: Context, ins: Instruction, number: int, *values: int) -> None:
        known = ins.routine.image.architecture.syscalls(number)
        name = ins.callee or (known.name if known else f"syscall_{number}")
        kinds = known.parameters if known and known.name == name else ("hex",) * len(values)
        arguments = list(values[: len(kinds)])
        shown = [self._show(context, kind, arguments[n:]) for n, kind in enumerate(kinds)]
        call = {"pc": ins.pc, "name": name, "number": number, "args": arguments, "shown": shown}
        self._open.append((call, kinds))

    def _end(self, context: Context, pc: int, value: int) -> None:
        while self._open and self._open[-1][0]["pc"] != pc:
            self._close()
        if self._open:
            (call, kinds), result = self._open[-1], _signed(value, 64)
            if "out" in kinds and result >= 0:
                at = kinds.index("out")
                call["shown"][at] = self._show(context, "in", [call["args"][at], result])
            self._close(result)

    def _close(self, result: int | None = None) -> None:
        """With no result, the call never returned."""
        call, _ = self._open.pop()
        text = f"{call['name']}({', '.join(call.pop('shown'))}) = {_outcome(result)}"
        result = None if self._who and result in _STARTS_AGAIN else result
        call |= {"text": self._prefix + text, "result": result, **self._who}
        self._counts[call["name"]] += 1
        if result is not None and -_MOST_ERRORS <= result < 0:
            self._errors[call["name"]] += 1
        if len(self._calls) < self._limit:
            self._calls.append(call)
        self.emit("syscall", **call)

    def _show(self, context: Context, kind: str, values: Sequence[int]) -> str:
        """The first of `values`."""
        value = values[0]
        try:
            if kind == "path":
                return _quoted(context.read_string(value))
            if kind == "in":
                more = "..." if values[1] > self._width else ""
                return _quoted(context.read(value, min(values[1], self._width))) + more
        except ToolError:
            return hex(value)
        return _number(kind, value)


def _number(kind: str, value: int) -> str:
    match kind:
        case "folder" if _signed(value, 32) == _CURRENT_FOLDER:
            return "AT_FDCWD"
        case "int" | "folder":
            return str(_signed(value, 32))
        case "long" | "size":
            return str(_signed(value, 64) if kind == "long" else value)
        case "octal":
            return f"0{value & 0xFFFF:o}" if value else "0"
        case "open":
            return "|".join((_OPEN_MODES[value & 3], *_flag_names(value & ~3, _OPEN_FLAGS)))
        case "prot":
            return "|".join(_flag_names(value, _PROTECTIONS)) or "PROT_NONE"
    return hex(value) if value else "0"


def _flag_names(value: int, flags: Mapping[str, Any]) -> list[str]:
    names = [name for name, bit in flags.items() if value & bit]
    rest = value & 0xFFFFFFFF & ~sum(flags.values())
    return [*names, hex(rest)] if rest else names


def _outcome(result: int | None) -> str:
    if result is None:
        return "?"
    if result in _STARTS_AGAIN:
        return "? (to be restarted)"
    if -result in errno.errorcode:
        return f"-1 {errno.errorcode[-result]} ({os.strerror(-result)})"
    return hex(result) if result >= 1 << 24 else str(result)  # a large one is likely an address


def _signed(value: int, bits: int) -> int:
    sign = 1 << bits - 1
    return (value & 2 * sign - 1 ^ sign) - sign


def _quoted(data: bytes) -> str:
    return '"' + data.decode("latin-1").encode("unicode_escape").decode().replace('"', '\\"') + '"'
