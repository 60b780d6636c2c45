"""Commands from a person, or from a script on standard input."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress

from emu.debug.cursor import Cursor
from emu.debug.frontends.commands import Commands
from emu.errors import Error
from emu.terminal import printable

_REPEATS = re.compile(r"\s*(r(everse-)?)?(s|si|stepi?|n|ni|nexti?|c|continue|l|list)\s*")


def converse(cursor: Cursor) -> None:
    commands = Commands(cursor)
    _show(commands.greeting())
    for line in _typed(commands) if sys.stdin.isatty() else _scripted():
        try:
            _show(commands.run(line))
        except Error as error:
            sys.stdout.flush()
            print(printable(f"error: {error}"), file=sys.stderr)
        except KeyboardInterrupt:
            if not sys.stdin.isatty():
                raise
            print("Interrupted.")
        if commands.has_quit:
            return


def _show(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line))
    sys.stdout.flush()


def _scripted() -> Iterator[str]:
    return (line.decode("utf-8-sig", "replace") for line in sys.stdin.buffer)


def _typed(commands: Commands) -> Iterator[str]:
    """An empty line repeats a move."""
    with suppress(ImportError):
        import readline

        def complete(start: str, number: int) -> str | None:
            words = commands.completions(readline.get_line_buffer()[: readline.get_begidx()])
            fitting = sorted(
                {word for word in words if word.startswith(start) and word.isprintable()}
            )
            return fitting[number] if number < len(fitting) else None

        readline.set_completer(complete)
        readline.set_completer_delims(" \t*&$()[]")
        readline.parse_and_bind("tab: complete")
    last = ""
    while True:
        try:
            last = input("(emu) ") or (last if _REPEATS.fullmatch(last) else "")
        except EOFError:
            print()
            return
        except KeyboardInterrupt:
            print()
            continue
        yield last
