"""A helper's call in the program's own terms: its map, key and value, and what came of it."""

import errno
from collections.abc import Sequence
from contextlib import suppress

from emu import Context, Data, DataType, Region, Tool, ToolError

# What the arguments after a helper's map point to. A value that the helper gives is its result.
_POINTEES = {
    "bpf_map_lookup_elem": ("key",),
    "bpf_map_lookup_percpu_elem": ("key",),
    "bpf_map_update_elem": ("key", "value"),
    "bpf_map_delete_elem": ("key",),
    "bpf_map_push_elem": ("value",),
}
_FILLS_VALUE = ("bpf_map_pop_elem", "bpf_map_peek_elem")
_MOST_SHOWN = 400  # characters of one key or value
# Linux's numbers are the host's up to here, on any host.
_ERRORS = {-number: f"-{name}" for number, name in errno.errorcode.items() if number <= 34}
_ERRORS[-11] = "-EAGAIN"


def read_typed(context: Context, address: int, of: DataType) -> bytes | None:
    """None if the guest passed a bad pointer, which is its own fault to meet."""
    with suppress(ToolError):
        return context.read(address, of.size)
    return None


def shown(of: DataType, data: bytes) -> str:
    text = of.show(data)
    return text if len(text) <= _MOST_SHOWN else text[:_MOST_SHOWN] + "..."


def plain(of: DataType, data: bytes) -> object:
    value = of.decode(data)
    return value.hex() if isinstance(value, bytes) else value


def describe_call(tool: Tool, context: Context, name: str, args: Sequence[int]) -> Data:
    """`arguments` as text; for a map's helper also `map`, and the `key` and `new_value`."""
    regions = [tool.locate(arg) for arg in args]
    texts = list(map(_spelled, args, regions))
    call: Data = {"arguments": texts}
    at = next((n for n, region in enumerate(regions) if region and region.kind == "map"), None)
    if at is not None and (region := regions[at]) and (info := region.map):
        call["map"] = info.name
        for position, part in enumerate(_POINTEES.get(name, ()), at + 1):
            of = getattr(info, part)
            if (data := read_typed(context, args[position], of)) is not None:
                call["key" if part == "key" else "new_value"] = plain(of, data)
                texts[position] = shown(of, data)
    return call


def describe_result(
    tool: Tool, context: Context, name: str, args: Sequence[int], value: int
) -> Data:
    """`result` as text; for a look-up also `hit`, and the `found` value."""
    region = tool.locate(value)
    if name == "bpf_tail_call":
        return {"result": "missed", "hit": False}
    is_lookup = name.startswith("bpf_map_lookup")
    of, address = region.type if region and is_lookup else None, value
    if name in _FILLS_VALUE and not value and (queue := tool.locate(args[0])) and queue.map:
        of, address = queue.map.value, args[1]
    if of and (data := read_typed(context, address, of)) is not None:
        return {"result": f"hit: {shown(of, data)}", "hit": True, "found": plain(of, data)}
    if is_lookup:
        return {
            "result": f"hit: {_spelled(value, region)}" if value else "miss",
            "hit": bool(value),
        }
    return {"result": _ERRORS.get(value - (1 << 64)) or _spelled(value, region)}


def _spelled(value: int, region: Region | None) -> str:
    if region:
        return str(region)
    signed = value - (1 << 64) if value >> 63 else value
    # A 32-bit argument's upper half is zero, whatever its sign.
    signed -= (1 << 32) * (0xFFFF0000 < signed <= 0xFFFFFFFF)
    return str(signed) if abs(signed) < 1 << 16 else hex(value)
