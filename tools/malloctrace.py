"""The example of Pin's manual that instruments routines by name."""

from emu import Arg, Context, Data, Image, IPoint, Run, Tool, paragraphs

# The number of parameters that each has.
_ROUTINES = {
    "malloc": 1,
    "free": 1,
    "calloc": 2,
    "realloc": 2,
    "aligned_alloc": 2,
    "memalign": 2,
    "posix_memalign": 3,
}


class MallocTrace(Tool):
    """List each call of malloc, free and their kin, and what was never freed.

    limit: how many of the first calls the result keeps; every call is an event
    """

    def __init__(self, limit: int = 1000) -> None:
        self._limit = limit
        self._calls: list[Data] = []
        self._open: list[tuple[str, tuple[int, ...]]] = []
        self._live: dict[int, int] = {}  # sizes by address
        self._live_bytes = 0
        self._totals = dict.fromkeys(
            ("total", "allocations", "frees", "bytes", "peak_bytes", "unfreed", "unfreed_bytes"), 0
        )

    def on_image(self, image: Image) -> None:
        named = {image.find_routine(name): name for name in _ROUTINES}  # some are aliases
        for routine, name in named.items():
            if routine:
                values = map(Arg.function_arg, range(_ROUTINES[name]))
                routine.insert_call(IPoint.BEFORE, self._begin, name, *values)
                routine.insert_call(IPoint.AFTER, self._end, Arg.CONTEXT, Arg.RETURN_VALUE)

    def on_end(self, run: Run) -> None:
        self._totals["unfreed"] += len(self._live)
        self._totals["unfreed_bytes"] += self._live_bytes
        self._live, self._live_bytes = {}, 0

    def finish(self) -> Data:
        return {**self._totals, "calls": self._calls}

    def render(self, result: Data) -> str:
        lines = list(map(_as_text, result["calls"]))
        if more := result["total"] - len(lines):
            lines.append(f"... and {more:,} more; raise `limit`, or see them all with --events")
        summary = (
            "{allocations:,} allocations of {bytes:,} bytes, {frees:,} frees, "
            "peak {peak_bytes:,} bytes\nnever freed: {unfreed:,} blocks of {unfreed_bytes:,} bytes"
        )
        return paragraphs("\n".join(lines), summary.format_map(result))

    def _begin(self, name: str, *values: int) -> None:
        self._open.append((name, values))

    def _end(self, context: Context, returned: int) -> None:
        name, values = self._open.pop()
        if self._open:  # the allocator called itself, as realloc does
            return
        address, size = values[0] if name == "free" else returned, values[-1]
        if name == "calloc":
            size = values[0] * values[1]
        elif name == "posix_memalign":
            failed = returned & 0xFFFFFFFF
            address = 0 if failed else int.from_bytes(context.read(values[0], 8), "little")
        if name == "free" or (name == "realloc" and (address or not size)):
            self._release(values[0])
        if name != "free" and address:
            self._allocate(address, size)
        call = {"args": list(values), "size": None if name == "free" else size, "address": address}
        self._totals["total"] += 1
        if len(self._calls) < self._limit:
            self._calls.append({"name": name, **call})
        self.emit(name, **call)

    def _allocate(self, address: int, size: int) -> None:
        totals = self._totals
        self._live[address] = size
        self._live_bytes += size
        totals["allocations"] += 1
        totals["bytes"] += size
        totals["peak_bytes"] = max(totals["peak_bytes"], self._live_bytes)

    def _release(self, address: int) -> None:
        if address:
            self._totals["frees"] += 1
            self._live_bytes -= self._live.pop(address, 0)


def _as_text(call: Data) -> str:
    text = f"{call['name']}({', '.join(map(hex, call['args']))})"
    return text if call["name"] == "free" else f"{text} returns {call['address']:#x}"
