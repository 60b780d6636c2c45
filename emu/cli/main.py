"""The `emu` command: finds the subcommand, and turns errors into exit statuses."""

import errno
import gc
import os
import sys
from importlib import import_module
from typing import NoReturn

import click

from emu.errors import BAD_INPUT, FAULTED, INTERRUPTED, Error, Fault, unknown_name
from emu.terminal import printable

PIPE_CLOSED = 141

# Each is `command` in the module of its name, imported only when it is wanted.
COMMANDS = (
    *("run", "exec", "replay", "debug", "trace", "report"),
    *("info", "dis", "asm", "cfg", "analyze", "diff"),
    *("tools", "new-tool"),
)


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:
                return None
            ctx.fail(unknown_name("command", cmd_name, COMMANDS))
        command: click.Command = import_module(f"emu.cli.{cmd_name.replace('-', '_')}").command
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="emu")
def cli() -> None:
    """Run eBPF objects, Apple GPU shaders and Linux programs under Pin-style tools.

    \b
    Examples:
      emu run -t inscount firewall.o --pcap traffic.pcap
      emu run -t inscount -- /bin/ls -l
      emu dis firewall.o
    """


def main(args: list[str] | None = None) -> NoReturn:
    gc.set_threshold(200_000, 50)  # loading makes many objects and no garbage
    status = run(args)
    gc.freeze()  # or Python takes a second to free them on its way out
    sys.exit(status)


def run(args: list[str] | None = None) -> int:
    """Run a command line and return its exit status. A command returns its own, or None."""
    was_closed = sys.stdout is None
    _stand_in_for_closed_streams()
    try:
        status: int | None = cli.main(args, "emu", standalone_mode=False)
        sys.stdout.flush()
        return status or 0
    except click.ClickException as error:
        error.show()
        return BAD_INPUT
    except (click.Abort, KeyboardInterrupt):
        return INTERRUPTED
    except BrokenPipeError:
        _give_up_output()
        return PIPE_CLOSED
    except Exception as error:
        is_unheard = was_closed and isinstance(error, OSError) and error.errno == errno.EBADF
        message = "emu: standard output is closed" if is_unheard else _explain(error)
        try:
            sys.stdout.flush()
        except OSError:
            _give_up_output()
        print(printable(message), file=sys.stderr)
        return FAULTED if isinstance(error, Fault) else BAD_INPUT


def _stand_in_for_closed_streams() -> None:
    """Or the next file to be opened would take their number. Input and output still fail."""
    stand_ins = {"stdin": os.O_WRONLY, "stdout": os.O_RDONLY, "stderr": os.O_WRONLY}
    for name, flags in stand_ins.items():
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, flags)
            setattr(sys, name, os.fdopen(descriptor, "r" if name == "stdin" else "w"))


def _give_up_output() -> None:
    """So that Python does not try again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _explain(error: Exception) -> str:
    """One message for emu's own errors; a traceback for what a user's tool raised."""
    import traceback

    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    names = [frame.f_globals.get("__name__", "emu").partition(".")[0] for frame in frames]
    in_tool = [n for n, name in enumerate(names) if name.startswith("emu_tool_")]
    if not in_tool:
        if isinstance(error, Error):
            return f"emu: {error}"
        if isinstance(error, OSError) and error.strerror:
            return f"emu: {f'{error.filename}: ' if error.filename else ''}{error.strerror}"
        if isinstance(error, MemoryError):
            return "emu: out of memory"
    start = error.__traceback__
    for _ in range(in_tool[0] if in_tool else 0):
        start = start and start.tb_next
    return "".join(traceback.format_exception(type(error), error, start)).rstrip()
