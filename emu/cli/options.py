"""The options that several commands take, and their completion."""

from collections.abc import Callable, Iterable
from typing import Any

import click

from emu import guests
from emu.errors import Error
from emu.instrument.guest import ENGINES
from emu.instrument.options import Option


class Number(click.ParamType[int]):
    """A count as people type it: 1000000, 1_000_000, 1e6 or 0x100."""

    name = "N"

    def __init__(self, least: int) -> None:
        self.least = least

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        text = str(value).strip().lower()
        mantissa, _, exponent = ("", "", "") if text.startswith("0x") else text.partition("e")
        try:
            number = int(mantissa) * 10 ** min(int(exponent or 0), 20) if mantissa else int(text, 0)
        except ValueError:
            self.fail(f"{value!r} is not a whole number", param, ctx)
        if not isinstance(number, int) or not self.least <= number < 1 << 63:
            self.fail(f"{value} is not between {self.least} and 2^63", param, ctx)
        return number


def _the_only(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> str | None:
    if len(values) > 1:
        raise click.UsageError(f"{param.opts[0]} takes one value, but was given {len(values)}", ctx)
    return values[0] if values else None


# For inputs, where click's way of keeping the last would quietly leave the others out of the run.
ONCE: dict[str, Any] = {"multiple": True, "callback": _the_only}


def of_guests(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command the flags that the guests declare."""
    for option in reversed(guests.declared_options()):
        if option.help:
            command = click.option(option.flag, help=option.help, **_parsing(option))(command)
    return command


def _parsing(option: Option) -> dict[str, Any]:
    if option.value == "flag":
        return {"is_flag": True, "default": None}
    kind = {"text": str, "number": Number(option.least)}.get(option.value, click.Path())
    once = option.value in ("text", "input") and not (option.is_setting or option.repeats)
    return {"type": kind, "metavar": option.metavar, "multiple": option.repeats} | (
        ONCE if once else {}
    )


def completing(
    choices: Callable[[click.Context], Iterable[str]],
) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    return lambda ctx, param, start: [name for name in choices(ctx) if name.startswith(start)]


def programs_of_file(ctx: click.Context) -> Iterable[str]:
    try:
        return guests.load(
            ctx.params.get("file") or ctx.args[0], ctx.params.get("isa")
        ).entry_points
    except (Error, IndexError):
        return ()


def _complete_tool(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    from glob import escape, glob

    from emu.toolbox import installed_tools

    names = [name for name in installed_tools() if name.startswith(start)]
    return [*names, *glob(f"{escape(start)}*.py"), *glob(f"{escape(start)}*/*.py")]


tools = click.option(
    "-t",
    "--tool",
    "tools",
    multiple=True,
    metavar="TOOL[:k=v,...]",
    help="A tool's name or file; `emu tools` lists them.",
    shell_complete=_complete_tool,
)
isa = click.option(
    "--isa",
    metavar="ISA",
    help="For a raw stream: ebpf, agx, apple9, apple10, m3...",
    shell_complete=completing(lambda ctx: guests.ISA_NAMES),
)
engine = click.option(
    "--engine",
    type=click.Choice(ENGINES, case_sensitive=False),
    default="auto",
    help="The tier, for eBPF and shaders.",
)
trace = click.option(
    "-o", "--output", metavar="TRACE", type=click.Path(), help="Save a trace; .zst packs it."
)
events = click.option("--events", is_flag=True, help="Print tools' events as JSON lines.")
json = click.option("--json", "as_json", is_flag=True, help="A line of JSON for each program.")
report = click.option("--report", type=click.Path(), help="Write the report to a file.")
