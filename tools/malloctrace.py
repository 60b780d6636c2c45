"""The example of Pin's manual that instruments routines by name."""

from emu import Arg, Context, Data, Image, IPoint, Process, Thread, Tool, paragraphs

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
_MOST_CALLERS = 8


class _Heap:
    """A process's blocks: sizes by address."""

    def __init__(self) -> None:
        self.live: dict[int, int] = {}
        self.inherited: dict[int, int] = {}  # at a fork; its parent answers for those
        self.freed: dict[int, int] = {}  # and not given out again


class MallocTrace(Tool):
    """List each call of malloc, free and their kin, what was never freed, and what was twice.

    limit: how many of the first calls the result keeps; every call is an event
    """

    def __init__(self, limit: int = 1000) -> None:
        self._limit = limit
        self._calls: list[Data] = []
        self._double_frees: list[Data] = []
        self._stacks: dict[Thread, list[tuple[str, tuple[int, ...]]]] = {}
        self._heaps: dict[Process, _Heap] = {}
        self._live_bytes = 0
        self._totals = dict.fromkeys(
            ("total", "allocations", "frees", "bytes", "peak_bytes", "unfreed", "unfreed_bytes"), 0
        )

    def on_image(self, image: Image) -> None:
        named = {image.find_routine(name): name for name in _ROUTINES}  # some are aliases
        for routine, name in named.items():
            if routine:
                values = map(Arg.function_arg, range(_ROUTINES[name]))
                routine.insert_call(IPoint.BEFORE, self._begin, Arg.CONTEXT, name, *values)
                routine.insert_call(IPoint.AFTER, self._end, Arg.CONTEXT, Arg.RETURN_VALUE)

    def on_process_start(self, process: Process) -> None:
        heap = self._heaps[process] = _Heap()
        if parent := process.parent and self._heaps[process.parent]:
            heap.inherited, heap.freed = parent.inherited | parent.live, dict(parent.freed)

    def on_thread_switch(self, thread: Thread) -> None:
        self._open, self._heap = self._stacks.setdefault(thread, []), self._heaps[thread.process]
        self._who = {"thread": thread.index} if thread.index else {}

    def on_thread_end(self, thread: Thread) -> None:
        del self._stacks[thread]

    def on_exec(self, process: Process) -> None:
        self.on_process_end(process)
        self._heap = self._heaps[process] = _Heap()

    def on_process_end(self, process: Process) -> None:
        live = self._heaps.pop(process).live
        self._totals["unfreed"] += len(live)
        self._totals["unfreed_bytes"] += (size := sum(live.values()))
        self._live_bytes -= size

    def finish(self) -> Data:
        return {**self._totals, "double_frees": self._double_frees, "calls": self._calls}

    def render(self, result: Data) -> str:
        lines = list(map(_as_text, result["calls"]))
        if more := result["total"] - len(lines):
            lines.append(f"... and {more:,} more; raise `limit`, or see them all with --events")
        summary = (
            "{allocations:,} allocations of {bytes:,} bytes, {frees:,} frees, "
            "peak {peak_bytes:,} bytes\nnever freed: {unfreed:,} blocks of {unfreed_bytes:,} bytes"
        )
        twice = map(_double_free_as_text, result.get("double_frees", ()))
        return paragraphs("\n".join(lines), *twice, summary.format_map(result))

    def _begin(self, context: Context, name: str, *values: int) -> None:
        """A block is released here, since another thread may be given it before this returns."""
        if name in ("free", "realloc") and values[0] and not self._open:
            if (size := self._heap.freed.get(values[0])) is not None:
                self._note_double_free(context, values[0], size)
            self._release(values[0])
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
        if name == "realloc" and size and not address and values[0] in self._heap.freed:
            self._totals["frees"] -= 1  # it failed, so the block stays
            self._hold(values[0], self._heap.freed[values[0]])
        if name != "free" and address:
            self._allocate(address, size)
        call = {"args": list(values), "size": None if name == "free" else size, "address": address}
        call |= self._who
        self._totals["total"] += 1
        if len(self._calls) < self._limit:
            self._calls.append({"name": name, **call})
        self.emit(name, **call)

    def _allocate(self, address: int, size: int) -> None:
        self._totals["allocations"] += 1
        self._totals["bytes"] += size
        self._hold(address, size)

    def _hold(self, address: int, size: int) -> None:
        self._heap.freed.pop(address, None)
        self._heap.live[address] = size
        self._live_bytes += size
        self._totals["peak_bytes"] = max(self._totals["peak_bytes"], self._live_bytes)

    def _release(self, address: int) -> None:
        heap = self._heap
        self._totals["frees"] += 1
        self._live_bytes -= heap.live.get(address, 0)
        for blocks in (heap.live, heap.inherited):
            if address in blocks:
                heap.freed[address] = blocks.pop(address)

    def _note_double_free(self, context: Context, address: int, size: int) -> None:
        callers = [str(frame) for frame in context.call_stack[1 : _MOST_CALLERS + 1]]
        found = {"address": address, "size": size, "callers": callers, **self._who}
        if len(self._double_frees) < self._limit:
            self._double_frees.append(found)
        self.emit("double_free", **found)


def _as_text(call: Data) -> str:
    thread = f"[thread {call['thread']}] " if "thread" in call else ""
    text = f"{thread}{call['name']}({', '.join(map(hex, call['args']))})"
    return text if call["name"] == "free" else f"{text} returns {call['address']:#x}"


def _double_free_as_text(found: Data) -> str:
    heading = f"double free of {found['address']:#x}, a block of {found['size']:,} bytes"
    return "\n  called from ".join((heading, *found["callers"]))
