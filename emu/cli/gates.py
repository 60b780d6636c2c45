"""`--require`: tests of a report's numbers, which decide the exit status."""

import operator
import re
import sys
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import click

from emu.errors import GATE_FAILED, UsageError, unknown_name
from emu.terminal import printable

_OPERATORS = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
    "==": operator.eq,
    "=": operator.eq,
    "!=": operator.ne,
}
# The last comparison, since a C++ name may hold others.
_FORM = re.compile(r"\s*(.*[^\s<>=!]|.*>)\s*(?<![<>=!])([<>=!]=|[<>=])\s*([^<>=\s]+?)\s*%?\s*")
_EXAMPLE = "write it in quotes, like 'coverage.percent>=90'"


class Requirement(NamedTuple):
    path: str
    operator: str
    limit: float


class Gates:
    """Give it each report as that is printed, and ask for the `status` after the last."""

    def __init__(self, requirements: Iterable[str]) -> None:
        self._requirements = list(map(_parse, requirements))
        self._reports: list[Mapping[str, Any]] = []

    def check(self, report: Mapping[str, Any]) -> None:
        if self._requirements:
            self._reports.append(report)

    def status(self, status: int) -> int:
        """Says what was not met. Another failure's status comes first."""
        if self._requirements and not self._reports:
            raise UsageError("--require: no program ran, so there is no result to test")
        unmet = False
        for report in self._reports:
            for path, comparison, limit in self._requirements:
                value = _number_at(report, path)
                if not _OPERATORS[comparison](value, limit):
                    why = f"{path} is {value:,}, but {comparison} {limit:,} is required"
                    sys.stdout.flush()
                    print(printable(f"emu: {report['program']}: {why}"), file=sys.stderr)
                    unmet = True
        return status or GATE_FAILED * unmet


gate_option = click.option(
    "--require",
    "gates",
    multiple=True,
    metavar="'PATH>=N'",
    callback=lambda ctx, param, texts: Gates(texts),
    help="Exit with status 3 unless a number in a tool's result passes this test.",
)


def _parse(text: str) -> Requirement:
    if found := _FORM.fullmatch(text):
        path, comparison, number = found.groups()
        if re.fullmatch(r"-?(?:0x[0-9a-fA-F]{1,16}|\d{1,20}(?:_\d{3})*)", number):
            return Requirement(path, comparison, int(number, 16 if "x" in number else 10))
        if re.fullmatch(r"-?(?:\d+\.?\d*|\.\d+)(?:[eE]-?\d{1,2})?", number):
            return Requirement(path, comparison, float(number))
    raise UsageError(f"--require {text!r} is no test of a number; {_EXAMPLE}")


def _number_at(report: Mapping[str, Any], path: str) -> float:
    returns = dict(report["returns"])
    names = report.get("return_names", {})
    returns |= {name: returns.get(value, 0) for value, name in names.items()}
    value: Any = {**report, "returns": returns, **report["tools"]}
    rest = path
    while rest:
        parts = _parts(value)
        # A name may have dots of its own, so the longest wins.
        ends = (at for at in range(len(rest), 0, -1) if rest[at : at + 1] in ("", "."))
        name = next((rest[:at] for at in ends if rest[:at] in parts), None)
        if name is None and value is returns and rest.isdecimal():
            return 0
        if name is None:
            what = "tool or total" if rest == path else "part"
            missing = unknown_name(what, rest.partition(".")[0], parts)
            raise UsageError(f"--require {path}: {report['program']} has {missing}")
        value, rest = parts[name], rest[len(name) + 1 :]
    if not isinstance(value, int | float):
        inside = ", ".join(list(_parts(value))[:12])
        raise UsageError(f"--require {path}: is no number{f'; it has {inside}' if inside else ''}")
    return value


def _parts(value: Any) -> dict[str, Any]:
    """A list's items go by position and by name."""
    if isinstance(value, Mapping):
        return {str(key): item for key, item in value.items()}
    if not isinstance(value, list | tuple):
        return {}
    named = {str(i["name"]): i for i in reversed(value) if isinstance(i, Mapping) and "name" in i}
    return {"length": len(value), **named, **{str(n): item for n, item in enumerate(value)}}
