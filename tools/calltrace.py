"""Calls of routines, helpers and system calls, with their arguments and results."""

from collections import Counter
from functools import lru_cache

from emu import (
    Arg,
    Context,
    Data,
    Image,
    Instruction,
    IPoint,
    Routine,
    Thread,
    Tool,
    paragraphs,
    source_cell,
    top_table,
)
from emu.tools.formats.calls import describe_call, describe_result

_MOST_REGISTER_ARGS = 6


class CallTrace(Tool):
    """Emit an event for each call of a routine or helper, and for its return.

    first: how many of the first calls the result keeps
    top: rows in the report's table of totals; 0 for all
    """

    def __init__(self, first: int = 30, top: int = 20) -> None:
        self.room, self.top = first, top
        self.first: list[Data] = []
        self.counts: Counter[tuple[bool, str]] = Counter()
        # The calls that are open: a name, whether it is a helper, and its entry in `first`.
        self.open: list[tuple[str, bool, Data | None]] = []
        self.stacks: dict[object, list[tuple[str, bool, Data | None]]] = {}
        self.who: Data = {}  # the thread, unless it is the first
        self.returns: set[int] = set()
        self.map_at = lru_cache(4096)(self.name_of_map)

    def on_thread_switch(self, thread: Thread) -> None:
        self.who = {"thread": thread.index} if thread.index else {}

    def on_thread_end(self, thread: Thread) -> None:
        while self.open:  # a forked child's last call, which no routine's exit closes
            self.close(0, None)

    def on_image(self, image: Image) -> None:
        self.architecture = architecture = image.architecture
        count = min(architecture.function_args, _MOST_REGISTER_ARGS) * architecture.has_values
        self.args = [Arg.function_arg(position) for position in range(count)]
        self.result = Arg.RETURN_VALUE if architecture.has_values else None

    def on_stack_switch(self, stack: object) -> None:
        self.open = self.stacks.setdefault(stack, [])

    def on_routine(self, routine: Routine) -> None:
        routine.insert_call(IPoint.BEFORE, self.enter, routine, *self.args)
        routine.insert_call(IPoint.AFTER, self.leave, Arg.PC, self.result)

    def on_ins(self, ins: Instruction) -> None:
        if ins.is_return:
            self.returns.add(ins.pc)
        elif ins.is_syscall and self.architecture.has_values:
            call = Arg.CONTEXT, Arg.SYSCALL_NUMBER, *self.args
            ins.insert_call(IPoint.BEFORE, self.call_host, ins, *call)
            ins.insert_call(IPoint.AFTER, self.answer, Arg.CONTEXT, Arg.PC, self.result)

    def enter(self, routine: Routine, *args: int) -> None:
        self.begin(routine.name, False, routine, args)

    def call_host(self, ins: Instruction, context: Context, number: int, *args: int) -> None:
        name, count = self.architecture.host_call(ins, number)
        args = args[:count]
        used = next(filter(None, map(self.map_at, args)), None) if ins.callee else None
        if kept := self.begin(name, True, ins, args, **({"map": used} if used else {})):
            kept |= describe_call(self, context, name, args)

    def answer(self, context: Context, pc: int, value: int) -> None:
        if self.open and (kept := self.open[-1][2]):
            kept |= describe_result(self, context, kept["name"], kept["args"], value)
        self.close(pc, value)

    def name_of_map(self, handle: int) -> str | None:
        region = self.locate(handle)
        return region.name if region and region.kind == "map" else None

    def begin(
        self, name: str, helper: bool, at: Routine | Instruction, args: tuple[int, ...], **more: str
    ) -> Data | None:
        """Gives the call's entry in `first`, if there is room for it."""
        depth = len(self.open)
        call = {
            "name": name,
            "helper": helper,
            "pc": at.pc,
            "depth": depth,
            "args": [*args],
            **more,
            **self.who,
        }
        self.emit("call", **call)
        self.counts[helper, name] += 1
        kept = None
        if len(self.first) < self.room:
            kept = {**call, "value": None, "source": str(at.source) if at.source else None}
            self.first.append(kept)
        self.open.append((name, helper, kept))
        return kept

    def leave(self, pc: int, value: int | None) -> None:
        if self.open and self.open[-1][1]:  # a tail call, an exit or a fault never came back
            self.close(pc, None)
        self.close(pc, value if pc in self.returns else None)

    def close(self, pc: int, value: int | None) -> None:
        if not self.open:  # Ctrl-C came before its call was noted
            return
        name, helper, kept = self.open.pop()
        depth = len(self.open)
        self.emit("return", name=name, helper=helper, pc=pc, depth=depth, value=value, **self.who)
        if kept:
            kept["value"] = value

    def finish(self) -> Data:
        ranked = sorted(self.counts.items(), key=lambda item: (-item[1], item[0]))
        return {
            "calls": self.counts.total(),
            "routines": {name: count for (helper, name), count in ranked if not helper},
            "helpers": {name: count for (helper, name), count in ranked if helper},
            "first": self.first,
        }

    def render(self, result: Data) -> str:
        first = "\n".join(map(_line, result["first"]))
        totals = sorted(
            (
                (n, kind, name)
                for kind in ("routine", "helper")
                for name, n in result[f"{kind}s"].items()
            ),
            key=lambda row: -row[0],
        )
        return paragraphs(
            f"{result['calls']:,} calls",
            first and f"the first:\n{first}",
            top_table(["calls", "of", "name"], totals, self.top),
        )


def _line(call: Data) -> str:
    thread = f"[thread {call['thread']}] " if "thread" in call else ""
    arguments = ", ".join(call.get("arguments") or map(hex, call["args"]))
    value = "" if call["value"] is None else f" = {call.get('result') or hex(call['value'])}"
    source = f"  [{source_cell(call['source'])}]" if call["source"] else ""
    return f"{thread}{'  ' * call['depth']}{call['name']}({arguments}){value}{source}"
