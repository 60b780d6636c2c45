"""A maps file's JSON, as emu, bpftool and people write it."""

import gc
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from emu.errors import InputError
from emu.files import StrPath, read_bytes

MAX_MAPS_FILE_BYTES = 256 << 20

GLOBALS, OTHER_CPUS = ".globals", ".other_cpus"  # no map can have these names


class Entry(Mapping[str, Any]):
    """`{"key": ..., "value": ...}`, in a quarter of a dict's memory."""

    __slots__ = ("key", "value")
    key: Any
    value: Any

    def __getitem__(self, name: str) -> Any:
        return {"key": self.key, "value": self.value}[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.__slots__)

    def __len__(self) -> int:
        return 2

    def __repr__(self) -> str:
        return repr(dict(self))


def read_text(path: StrPath) -> str:
    data = read_bytes(path, MAX_MAPS_FILE_BYTES)
    return data.decode(json.detect_encoding(data), "replace")


def parse(text: str) -> Any:
    """bpftool names an anonymous member "", and without -j writes a bitfield as a bare 0x5."""
    if '": 0x' in text:
        text = re.sub(r'": (?<!\\": )(0x[0-9a-f]+)', r'": "\1"', text)
    was_collecting = gc.isenabled()
    gc.disable()  # there is no garbage among these millions of objects
    try:
        return json.loads(text, object_pairs_hook=_object)
    except (ValueError, RecursionError) as error:
        raise InputError(f"not JSON: {_cause(error)}") from None
    finally:
        if was_collecting:
            gc.enable()


def _cause(error: Exception) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return str(error)
    if not (text := error.doc.strip()):
        return "the file is empty"
    if text.startswith("key:"):
        return "give bpftool the flag -j"
    return f"{error}, at {error.doc[error.pos : error.pos + 30]!r}"


def _object(pairs: list[tuple[str, Any]]) -> Mapping[str, Any]:
    if len(pairs) == 2 and pairs[0][0] == "key" and pairs[1][0] == "value":
        entry = Entry()
        (_, entry.key), (_, entry.value) = pairs
        return entry
    fields = dict(pairs)
    if len(fields) == len(pairs) and "" not in fields:
        return fields
    fields = {}
    for name, value in pairs:
        if name in fields and name.isidentifier():
            raise InputError(f"{name!r} stands twice in one JSON object")
        fields.update(value if not name and isinstance(value, Mapping) else {name: value})
    return fields
