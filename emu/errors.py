"""Every error that emu raises on purpose."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

FAULTED, BAD_INPUT, GATE_FAILED, INTERRUPTED = 1, 2, 3, 130  # exit statuses


class StackEntry(Protocol):
    """What a fault needs of an `emu.Frame`."""

    @property
    def routine(self) -> str: ...
    @property
    def pc(self) -> int: ...
    @property
    def source(self) -> Any: ...
    @property
    def inlined(self) -> Sequence[Any]: ...
    @property
    def places(self) -> list[str]: ...


class Error(Exception):
    """The root of emu's errors."""


class InputError(Error):
    """A file or value is malformed, unsupported, or past a limit."""


class CutShort(InputError):
    """An input ends part-way. What was whole has been run, and is worth a report."""


class UsageError(Error):
    """A flag, name or call does not fit what it was applied to."""


class ToolError(Error):
    """A tool misused the API."""


class Fault(Error):
    """The guest did something that ends its run.

    Models raise it with a reason alone; the engine then adds where it happened.
    """

    def __init__(self, reason: str, *, kind: str = "fault", hint: str | None = None) -> None:
        super().__init__(reason)
        self.reason, self.kind, self.hint = reason, kind, hint
        self.instruction: str | None = None
        self.call_stack: Sequence[StackEntry] = ()
        self.invocation: int | None = None
        self.registers: dict[str, int] = {}
        self.status = FAULTED  # of `emu run`

    @property
    def pc(self) -> int | None:
        return self.call_stack[0].pc if self.call_stack else None

    def __str__(self) -> str:
        lines = [self.reason]
        if self.instruction is not None and self.pc is not None:
            lines.append(f"  instruction {self.pc:#x}: {self.instruction}")
        for depth, place in enumerate(p for frame in self.call_stack for p in frame.places):
            lines.append(f"  {'called from' if depth else 'in'} {place}")
            if depth == 0 and (source := self.call_stack[0].source) and source.text:
                lines.append(f"    {source.text.strip()}")
        values = [f"{name} {value:#x}" for name, value in self.registers.items()]
        for at in range(0, len(values), 4):
            lines.append("  " + " ".join(value.ljust(22) for value in values[at : at + 4]).rstrip())
        if self.invocation is not None:
            lines.append(f"  during invocation {self.invocation}")
        if self.hint:
            lines.append(f"  hint: {self.hint}")
        return "\n".join(lines)

    def as_data(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "reason": self.reason,
            "hint": self.hint,
            "pc": self.pc,
            "instruction": self.instruction,
            "invocation": self.invocation,
            **({"registers": self.registers} if self.registers else {}),
            "call_stack": [
                {
                    "routine": frame.routine,
                    "pc": frame.pc,
                    "source": str(frame.source) if frame.source else None,
                    "inlined": [
                        {"name": each.name, "call": str(each.call) if each.call else None}
                        for each in frame.inlined
                    ],
                }
                for frame in self.call_stack
            ],
        }


@contextmanager
def naming(subject: str) -> Iterator[None]:
    """Put `subject` in front of the message of an InputError from inside the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None


def unknown_name(what: str, name: object, choices: Iterable[str]) -> str:
    """The message for a name that is not among `choices`, with the nearest one."""
    import difflib

    known = sorted(choices)
    by_folded = {choice.lower(): choice for choice in known}
    message = f"no {what} named {name!r}"
    if nearest := difflib.get_close_matches(str(name).lower(), by_folded, n=1):
        return f"{message}; did you mean {by_folded[nearest[0]]!r}?"
    if not known:
        return f"{message}; there are none"
    return f"{message}; choose from {', '.join(known[:12])}{', ...' if len(known) > 12 else ''}"
