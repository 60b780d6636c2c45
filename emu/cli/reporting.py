"""Printing what `run` and `replay` found."""

import textwrap
from collections.abc import Mapping
from typing import IO, Any

from emu.instrument.table import outline
from emu.terminal import json_line, printable

_MOST_RETURNS = 8
_SHOWN_APART = {"program", "invocations", "returns", "fault", "fault_details", "tools", "notes"}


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
        shown = [value if count == 1 else f"{value} ({times:,}x)" for value, times in common]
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
