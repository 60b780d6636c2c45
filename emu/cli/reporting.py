"""Printing what `run` and `replay` found."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any

from emu import files
from emu.errors import UsageError
from emu.instrument.table import outline
from emu.terminal import json_line, printable

if TYPE_CHECKING:
    from emu.session import Session

_MOST_RETURNS = 8
_SHOWN_APART = {
    *("program", "invocations", "returns", "return_names"),
    *("fault", "fault_details", "tools", "notes"),
    *("changed", "changes", "cost"),
}


def check_outputs(paths: Sequence[str | None]) -> None:
    for path in filter(None, paths):
        if path == "-":
            raise UsageError("an output needs a file's name; - stands for standard input alone")
        files.check_output(path)
    files.check_distinct(paths)


def event_printer(out: IO[str]) -> Callable[[dict[str, Any]], object]:
    return lambda event: out.write(json_line(event) + "\n")


def print_session(session: "Session", out: IO[str], as_json: bool) -> None:
    print_report(session.report(), {} if as_json else session.rendered(), out, as_json)


def print_report(
    report: Mapping[str, Any], rendered: Mapping[str, str], out: IO[str], as_json: bool
) -> None:
    print(json_line(report) if as_json else printable(_as_text(report, rendered)), file=out)


def _as_text(report: Mapping[str, Any], rendered: Mapping[str, str]) -> str:
    count = report["invocations"]
    lines = [f"{report['program']}: {count:,} invocation{'' if count == 1 else 's'}"]
    lines += (f"  note: {note}" for note in report.get("notes", ()))
    if returns := report["returns"]:
        common = sorted(returns.items(), key=lambda item: -item[1])[:_MOST_RETURNS]
        names = report.get("return_names", {})
        shown = [
            f"{value} {names.get(value, '')}".rstrip() + ("" if count == 1 else f" ({times:,}x)")
            for value, times in common
        ]
        others = len(returns) - len(common)
        lines.append(f"  returned {', '.join(shown)}{f' and {others:,} more' if others else ''}")
    if extra := {key: value for key, value in report.items() if key not in _SHOWN_APART}:
        lines.append(textwrap.indent(outline(extra), "  "))
    if report["fault"]:
        lines.append(f"fault: {report['fault']}")
    for name, text in rendered.items():
        if text:
            lines += (f"{name}:", textwrap.indent(text, "  "))
    return "\n".join(lines)
