"""The `#!` line of a script, as Linux reads it."""

import re

MAX_SCRIPTS = 5  # in a chain, each the interpreter of the one before
_LINE_BYTES = 255


def interpreter_line(data: bytes) -> list[bytes] | None:
    """The interpreter, and all the rest of the line as one argument, if there is any."""
    found = re.match(rb"#![ \t]*([^ \t\n\0]+)[ \t]*([^\n\0]*)", data[:_LINE_BYTES])
    return [found[1], *filter(None, [found[2].rstrip(b" \t")])] if found else None
