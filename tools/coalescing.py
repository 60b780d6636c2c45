"""How many cache lines a SIMD group's accesses touch."""

from emu import (
    Arg,
    Data,
    Instruction,
    IPoint,
    Tool,
    UsageError,
    jit,
    paragraphs,
    percent,
    site,
    site_table,
)

_MOST_ELEMENTS = 4  # of one lane, in one access


class _Requests(jit.Record):
    """One instruction's. `addresses` holds the distinct ones of the request under way."""

    requests: int
    lines: int
    ideal: int
    used: int
    addresses: jit.Array[jit.u64]
    count: int
    size: int
    shift: int

    def __init__(self, lanes: int, line: int) -> None:
        self.addresses = jit.array(jit.u64, lanes * _MOST_ELEMENTS)
        self.shift = line.bit_length() - 1

    @jit.compiled
    def touch(self, address: int, size: int) -> None:
        is_new_line = True
        for index in range(self.count):
            if self.addresses[index] == address:
                return
            is_new_line = is_new_line and (self.addresses[index] ^ address) >> self.shift != 0
        self.addresses[self.count], self.size = address, size
        self.count += 1
        self.lines += is_new_line

    @jit.compiled
    def close(self) -> None:
        used, self.count = self.count * self.size, 0
        self.requests += used > 0
        self.used += used
        self.ideal += used + (1 << self.shift) - 1 >> self.shift


class Coalescing(Tool):
    """Count the cache lines that each of a shader's accesses to device memory touches.

    line: bytes in a cache line
    top: rows in the report; 0 for all
    """

    def __init__(self, line: int = 128, top: int = 20) -> None:
        if line < 4 or line.bit_count() != 1 or line > 1 << 20:
            raise UsageError(f"line must be a power of two from 4 to 2^20, not {line}")
        self.line, self.top = line, top
        self.sites: dict[Instruction, _Requests] = {}

    def on_ins(self, ins: Instruction) -> None:
        lanes = ins.routine.image.architecture.lanes
        if lanes > 1 and (ins.is_load or ins.is_store) and ins.details["space"] == "device":
            requests = self.sites[ins] = _Requests(lanes, self.line)
            ins.insert_call(IPoint.AFTER, requests.touch, Arg.MEM_ADDRESS, Arg.MEM_SIZE)
            ins.insert_call(IPoint.AFTER, requests.close)

    def finish(self) -> Data:
        ran = {ins: one for ins, one in self.sites.items() if one.requests}
        wasteful = sorted(ran, key=lambda ins: (ran[ins].ideal - ran[ins].lines, ins.pc))
        return {
            "line": self.line,
            **self.totals(list(ran.values())),
            "sites": [{**site(ins), **self.totals([ran[ins]])} for ins in wasteful],
        }

    def totals(self, some: list[_Requests]) -> Data:
        lines, used = sum(one.lines for one in some), sum(one.used for one in some)
        return {
            "requests": sum(one.requests for one in some),
            "lines": lines,
            "ideal_lines": sum(one.ideal for one in some),
            "bytes": used,
            "percent": percent(used, lines * self.line),
        }

    def render(self, result: Data) -> str:
        rows = (
            [
                s["requests"],
                s["lines"] / s["requests"],
                s["ideal_lines"] / s["requests"],
                s["percent"],
                s,
            ]
            for s in result["sites"]
        )
        return paragraphs(
            f"{result['requests']:,} requests touched {result['lines']:,} lines of "
            f"{result['line']} bytes, and used {result['percent']:.1f}% of them",
            site_table(["requests", "lines each", "ideal", "% used"], rows, self.top),
        )
