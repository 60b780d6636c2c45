"""Text and JSON on their way to a terminal or pipe."""

import json
import re
from typing import Any

from emu.errors import ToolError
from emu.instrument.plain_data import as_builtin

# Controls other than tab and newline, bidirectional overrides, and lone surrogates.
_UNPRINTABLE = re.compile("[\0-\b\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with anything that a terminal would obey spelled out."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def json_line(data: Any) -> str:
    """Plain data as one line of JSON; bytes become hex."""
    try:
        return json.dumps(data, default=_json_value)
    except (TypeError, ValueError) as error:
        raise ToolError(f"results and events must be plain data: {error}") from None


def _json_value(value: Any) -> Any:
    if isinstance(value, bytes | bytearray | memoryview):
        return value.hex()
    return as_builtin(value)
