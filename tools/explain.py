"""One invocation's story."""

from collections import deque
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from emu import (
    Arg,
    Context,
    Data,
    DataType,
    Image,
    Instruction,
    IPoint,
    PcapWriter,
    Routine,
    Run,
    Tool,
    Trace,
    UsageError,
    check_output,
    open_output,
    paragraphs,
    site,
    source_cell,
)
from emu.tools.formats.calls import describe_call, describe_result, plain, read_typed, shown
from emu.tools.formats.headers import headers

_MOST_ARGS = 6
_MOST_BYTES_SHOWN = 32
_DEEPEST_INDENT = 12
_LARGEST_WHOLE = 64  # of a larger value, a write shows the bytes that it touched


class _Target(NamedTuple):
    """What a store is about to change."""

    name: str
    type: DataType
    address: int
    old: bytes


class Explain(Tool):
    """Tell what one invocation did: its packet, lines, helper calls, changes and verdict.

    invocation: the one to explain, from 0; by default, the first
    returning: explain the first that gives this number or name, such as XDP_DROP
    pcap: save the packet that it was given, as a capture
    steps: how many steps to keep, half from its start and half from its end
    """

    def __init__(
        self,
        invocation: int | None = None,
        returning: str | None = None,
        pcap: str | None = None,
        steps: int = 1000,
    ) -> None:
        if pcap:
            check_output(pcap)
        self.wanted, self.returning, self.pcap = invocation, returning, pcap
        self.half = (max(steps, 0) + 1) // 2
        self.story: Data | None = None
        self.is_watching = False

    def on_image(self, image: Image) -> None:
        self.architecture = image.architecture

    def on_routine(self, routine: Routine) -> None:
        if routine.image.is_main:
            routine.insert_call(IPoint.BEFORE, self.enter, routine)
            routine.insert_call(IPoint.AFTER, self.leave)

    def on_trace(self, trace: Trace) -> None:
        for block in trace.blocks if trace.routine.image.is_main else ():
            for line, code in groupby(block.instructions, lambda i: i.source and i.source[:2]):
                if line:
                    first = next(code)
                    first.insert_call(IPoint.BEFORE, self.reach, first)

    def on_ins(self, ins: Instruction) -> None:
        if ins.is_conditional and ins.routine.image.is_main and not ins.routine.source:
            ins.insert_call(IPoint.BEFORE, self.branch, ins, Arg.BRANCH_TAKEN)
        if not self.architecture.has_values:
            return
        if ins.is_syscall:
            args = map(Arg.function_arg, range(min(self.architecture.function_args, _MOST_ARGS)))
            ins.insert_call(IPoint.BEFORE, self.call, ins, Arg.CONTEXT, Arg.SYSCALL_NUMBER, *args)
            ins.insert_call(IPoint.AFTER, self.answer, Arg.CONTEXT, Arg.RETURN_VALUE)
            if ins.is_tail_call:
                ins.insert_call(IPoint.TAKEN_BRANCH, self.hand_over)
        elif ins.is_store and ins.routine.image.is_main and not ins.can_be_taken:
            ins.insert_call(IPoint.BEFORE, self.store, Arg.CONTEXT, Arg.MEM_ADDRESS, Arg.MEM_SIZE)
            ins.insert_call(IPoint.AFTER, self.stored, ins, Arg.CONTEXT)

    def on_start(self, run: Run) -> None:
        self.is_watching = self.story is None and self.wanted in (None, run.index)
        if self.is_watching:
            self.packet, self.depth, self.count = run.packet, -1, 0
            self.first, self.last = list[Data](), deque[Data](maxlen=self.half)
            self.line: object = None
            self.calls: list[tuple[Data, tuple[int, ...]]] = []  # that have not returned
            self.tail_call: Data | None = None
            self.target: _Target | None = None

    def step(self, kind: str, ins: Instruction, **fields: object) -> Data:
        depth = max(self.depth, 0) + (len(ins.inlined) if ins.routine.image.is_main else 0)
        step = {"kind": kind, **site(ins), "function": ins.function, "depth": depth, **fields}
        (self.first if len(self.first) < self.half else self.last).append(step)
        self.count += 1
        return step

    def enter(self, routine: Routine) -> None:
        if self.is_watching:
            self.depth, self.line = self.depth + 1, None
            if self.tail_call:
                self.tail_call |= {"result": f"went to {routine.name}", "program": routine.name}
                self.tail_call = None

    def leave(self) -> None:
        if self.is_watching:
            self.depth -= 1

    def reach(self, ins: Instruction) -> None:
        if self.is_watching and (source := ins.source) and self.line != source[:2]:
            self.line = source[:2]
            self.step("line", ins)

    def branch(self, ins: Instruction, taken: int) -> None:
        if self.is_watching:
            self.step("branch", ins, taken=bool(taken))

    def call(self, ins: Instruction, context: Context, number: int, *args: int) -> None:
        if self.is_watching:
            name, count = self.architecture.host_call(ins, number)
            described = describe_call(self, context, name, args[:count])
            self.calls.append((self.step("call", ins, name=name, result=None, **described), args))

    def answer(self, context: Context, value: int) -> None:
        if self.is_watching and self.calls:
            step, args = self.calls.pop()
            step |= describe_result(self, context, step["name"], args, value)

    def hand_over(self) -> None:
        if self.is_watching:
            self.tail_call, _ = self.calls.pop()
            self.tail_call["hit"] = True

    def store(self, context: Context, address: int, size: int) -> None:
        if self.is_watching and (region := self.locate(address)) and (of := region.type):
            name, start = region.label, address - region.offset
            if of.size > _LARGEST_WHOLE:
                name, start, of = str(region), address, DataType(size)
            old = read_typed(context, start, of)
            self.target = None if old is None else _Target(name, of, start, old)

    def stored(self, ins: Instruction, context: Context) -> None:
        if self.is_watching and self.target:
            (name, of, start, old), self.target = self.target, None
            if (new := context.read(start, of.size)) != old:
                change = f"{shown(of, old)} -> {shown(of, new)}"
                values = {"old": plain(of, old), "new": plain(of, new), "change": change}
                self.step("write", ins, name=name, **values)

    def on_end(self, run: Run) -> None:
        was_watching, self.is_watching = self.is_watching, False
        if not was_watching or not self.is_wanted(run):
            return
        changes = list(_changes(self.packet or b"", run.packet or b""))
        self.story = {
            "invocation": run.index,
            "program": run.program,
            "packet": _packet(self.packet),
            "steps": [*self.first, *self.last],
            "steps_left_out": self.count - len(self.first) - len(self.last),
            "changes": changes,
            "packet_out": _packet(run.packet) if changes else None,
            "value": run.value,
            "verdict": self.verdict(run),
            "fault": run.fault.reason if run.fault else None,
            "instructions": run.instructions,
        }

    def is_wanted(self, run: Run) -> bool:
        names = (str(run.value), self.verdict(run), "fault" if run.fault else None)
        return not self.returning or self.returning.lower() in (n.lower() for n in names if n)

    def finish(self) -> Data | None:
        if self.pcap and self.story:
            if self.packet is None:
                raise UsageError(f"explain: {self.story['program']} takes no packet to save")
            with open_output(self.pcap, "wb") as file:
                PcapWriter(file).write(0, self.packet)
        return self.story

    def render(self, result: Data | None) -> str:
        if result is None:
            number = "" if self.wanted is None else f" {self.wanted}"
            return f"no invocation{number} {f'gave {self.returning}' if self.returning else 'ran'}"
        steps = list(_step_lines(result["steps"]))
        if left_out := result["steps_left_out"]:
            steps.insert(len(steps) // 2, f"... {left_out:,} steps are left out; see steps=")
        changes = (
            f"  at {change['offset']}: {_hex(change['old'])} -> {_hex(change['new'])}"
            for change in result["changes"]
        )
        ending = f"returned {result['value']} {result['verdict'] or ''}".rstrip()
        if result["value"] is None:
            ending = f"faulted: {result['fault']}," if result["fault"] else "ended"
        return paragraphs(
            f"invocation {result['invocation']} of {result['program']}"
            + _packet_text(", given", result["packet"]),
            "\n".join(steps),
            "\n".join(("bytes that changed:", *changes)) * bool(result["changes"])
            + _packet_text("\nit left", result["packet_out"]),
            f"{ending} after {result['instructions']:,} instructions",
        )


def _packet(frame: bytes | None) -> Data | None:
    return None if frame is None else {"bytes": frame.hex(), "headers": headers(frame)}


def _changes(old: bytes, new: bytes) -> Iterator[Data]:
    """Each stretch that differs, by its offset in `old`. A change of size is one stretch."""

    def change(start: int, old_end: int, new_end: int) -> Data:
        return {"offset": start, "old": old[start:old_end].hex(), "new": new[start:new_end].hex()}

    def common(one: bytes, other: bytes) -> int:
        pairs = enumerate(zip(one, other, strict=False))
        return next((at for at, (a, b) in pairs if a != b), min(len(one), len(other)))

    if len(old) != len(new):
        head = common(old, new)
        tail = common(old[head:][::-1], new[head:][::-1])
        yield change(head, len(old) - tail, len(new) - tail)
        return
    for differs, group in groupby(range(len(old)), lambda at: old[at] != new[at]):
        if differs:
            places = list(group)
            yield change(places[0], places[-1] + 1, places[-1] + 1)


def _hex(digits: str) -> str:
    more = f" ... ({len(digits) // 2:,} bytes)" * (len(digits) > 2 * _MOST_BYTES_SHOWN)
    return bytes.fromhex(digits)[:_MOST_BYTES_SHOWN].hex(" ") + more or "nothing"


def _packet_text(opening: str, packet: Data | None) -> str:
    if packet is None:
        return ""
    lines = [f"{opening} {len(packet['bytes']) // 2:,} bytes:"]
    for header in packet["headers"]:
        fields = dict(header["fields"])
        ends = [str(fields.pop(end)) for end in ("source", "destination") if end in fields]
        words = [" > ".join(ends), *(f"{name} {value}" for name, value in fields.items())]
        lines.append(f"  {header['name']:8}  {', '.join(filter(None, words)) or 'cut short'}")
    return "\n".join(lines)


def _step_lines(steps: list[Data]) -> Iterator[str]:
    places = [source_cell(step["source"]) if step["source"] else hex(step["pc"]) for step in steps]
    width = max(map(len, places), default=0)
    for place, step in zip(places, steps, strict=True):
        if step["kind"] == "line":
            text = step["source_text"].expandtabs(1) or step["function"]
        elif step["kind"] == "branch":
            text = f"{step['text']}: {'taken' if step['taken'] else 'not taken'}"
        elif step["kind"] == "write":
            text = f"=> {step['name']}: {step['change']}"
        else:
            call = f"{step['name']}({', '.join(step['arguments'])})"
            text = f"=> {call}: {step['result'] or 'never returned'}"
        place = "" if step["source"] and step["kind"] in ("call", "write") else place
        yield f"{place:{width}}  {'  ' * min(step['depth'], _DEEPEST_INDENT)}{text}"
