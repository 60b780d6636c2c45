"""Saved events as JSON lines."""

import json
from itertools import islice
from typing import IO, Any

from emu.errors import InputError
from emu.instrument.tracefile.events import Event, EventBatch

_LINES_AT_ONCE = 4096
_ENCODER = json.JSONEncoder(default=bytes.hex)


def to_json(data: Any) -> str:
    """What a trace held, as JSON; bytes become hex."""
    try:
        return _ENCODER.encode(data)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"the trace holds data that JSON cannot: {error}") from None


def write_jsonl(item: Event | EventBatch, out: IO[str]) -> None:
    if isinstance(item, EventBatch) and all(column.type[0] in "ui" for column in item.columns):
        lines = map(_template(item).__mod__, item.rows())
    else:
        lines = map(to_json, item.events())
    while some := list(islice(lines, _LINES_AT_ONCE)):
        out.write("\n".join(some) + "\n")


def _template(batch: EventBatch) -> str:
    """Formatting integers into a fixed line is several times as fast as encoding a dict."""
    start = to_json({"tool": batch.tool, "kind": batch.kind})[:-1].replace("%", "%%")
    names = (to_json(column.name).replace("%", "%%") for column in batch.columns)
    return start + "".join(f", {name}: %d" for name in names) + "}"
