"""A maps file's JSON, as emu, bpftool and people write it."""

import gc
import json
import os
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from emu.errors import InputError
from emu.files import StrPath, read_bytes

MAX_MAPS_FILE_BYTES = 256 << 20
_MANY = 10_000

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


class Members(Mapping[str, Any]):
    """An object with so many that a dict of them would only cost time and memory."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        self.pairs = pairs

    def __getitem__(self, name: str) -> Any:
        return self._by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    @cached_property
    def _by_name(self) -> dict[str, Any]:
        return dict(self.pairs)


def read_text(path: StrPath) -> str:
    data = read_bytes(path, MAX_MAPS_FILE_BYTES)
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeError as error:
        raise InputError(f"{os.fspath(path)}: not JSON: {error}") from None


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
    rest = error.doc[error.pos : error.pos + 30]
    if rest.startswith(("//", "/*", "#")):
        return f"line {error.lineno} has a comment, which JSON does not allow"
    if re.match(r",?\s*[]}]", rest) and error.doc[: error.pos + 1].rstrip("]} \t\r\n")[-1:] == ",":
        return (
            f"the comma before the {rest.lstrip(', ').strip()[:1]} on line {error.lineno} must go"
        )
    return f"{error}, at {rest!r}"


def _object(pairs: list[tuple[str, Any]]) -> Mapping[str, Any]:
    if len(pairs) == 2 and pairs[0][0] == "key" and pairs[1][0] == "value":
        entry = Entry()
        (_, entry.key), (_, entry.value) = pairs
        return entry
    if len(pairs) > _MANY and pairs[0][0] and not pairs[0][0].isidentifier():
        return Members(pairs)
    fields = dict(pairs)
    if len(fields) == len(pairs) and "" not in fields:
        return fields
    fields = {}
    for name, value in pairs:
        if name in fields and name.isidentifier():
            raise InputError(f"{name!r} stands twice in one JSON object")
        fields.update(value if not name and isinstance(value, Mapping) else {name: value})
    return fields
