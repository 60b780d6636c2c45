"""`emu tools`."""

import inspect
import re
from enum import Enum
from typing import Any

import click

from emu.errors import Error
from emu.instrument.table import table
from emu.terminal import json_line, printable
from emu.toolbox import find_tool, installed_tools, tool_options


@click.command("tools")
@click.argument("names", nargs=-1, metavar="[TOOL]...")
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each tool.")
def command(names: tuple[str, ...], as_json: bool) -> None:
    """List the installed tools with their options.

    \b
    Examples:
      emu tools
      emu tools coverage
      emu tools mytool.py
    """
    tools = map(_describe, names) if names else map(_describe_safely, sorted(installed_tools()))
    for tool in tools:
        print(json_line(tool) if as_json else printable(_as_text(tool)))


def _describe(name: str) -> dict[str, Any]:
    """A docstring's first paragraph sums a tool up, and its `option: text` lines are the help."""
    tool = find_tool(name)
    text = inspect.cleandoc(tool.__doc__ or "")
    helps = dict(re.findall(r"^(\w+): (.+)$", text, re.MULTILINE))
    options = [
        {
            "name": option,
            "required": parameter.default is parameter.empty,
            "default": _plain(parameter.default),
            "help": helps.get(option, ""),
        }
        for option, parameter in tool_options(tool).items()
    ]
    return {
        "name": name,
        "summary": " ".join(text.partition("\n\n")[0].split()),
        "options": options,
    }


def _describe_safely(name: str) -> dict[str, Any]:
    """One broken package must not hide the other tools."""
    try:
        return _describe(name)
    except Exception as error:
        reason = str(error) if isinstance(error, Error) else repr(error)
        return {"name": name, "summary": f"cannot be loaded: {reason}", "options": []}


def _plain(default: object) -> object:
    if default is None or default is inspect.Parameter.empty:
        return None
    if isinstance(default, list | tuple | set | frozenset):
        return ",".join(str(_plain(item)) for item in default)
    if isinstance(default, Enum):
        return default.name
    return default if isinstance(default, int | float) else str(default)


def _as_text(tool: dict[str, Any]) -> str:
    rows = [["", _spell(option), option["help"]] for option in tool["options"]]
    options = table(["", " " * 16, ""], rows).splitlines()[1:]
    return "\n".join([f"{tool['name']}: {tool['summary']}".rstrip(": "), *options])


def _spell(option: dict[str, Any]) -> str:
    default = option["default"]
    if option["required"]:
        return f"{option['name']}=... (required)"
    if default in (None, ""):
        return f"{option['name']}=..."
    return f"{option['name']}={int(default) if isinstance(default, bool) else default}"
