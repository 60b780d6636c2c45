"""The native loop over packets and repeats, and the way in for a single call."""

from collections.abc import Callable

from emu.ebpf.engine.llvm.ir import GUEST, LIKELY, STATE, TABLE, UNLIKELY, Function, Value, pointer
from emu.ebpf.engine.llvm.runtime import RESULT, Runtime
from emu.ebpf.runtime import cells, memory
from emu.ebpf.runtime.invocation import FrameRule, NativeLayout
from emu.ebpf.runtime.memory import Space
from emu.loaders.capture.packets import RECORD

# The words of a job. The loop keeps them current, so it can be resumed or asked what it did.
RECORDS, POSITION, PACKETS_LEFT, REPEAT, REPEATS_LEFT, TICK, VALUE_MASK, DONE = range(8)
BATCH = 1 << 13
VALUES = 8
COUNTS = VALUES + BATCH
JOB_WORDS = COUNTS + BATCH


def _call(
    code: Function, arguments: list[Value], depth: Value, count: Value
) -> tuple[Value, Value]:
    state = ("0", *arguments, *["0"] * (9 - len(arguments)), depth, count)
    result = code.value(f"call {RESULT} %routine({', '.join(f'i64 {v}' for v in state)})")
    r0, total = (code.value(f"extractvalue {RESULT} {result}, {n}") for n in (0, 6))
    return r0, total


def enter(runtime: Runtime) -> str:
    """`enter(routine, r1...r5, depth, count)` gives r0, and leaves the count in its cell."""
    code, names = Function(), [f"%r{number}" for number in range(1, 6)]
    r0, total = _call(code, names, "%depth", "%count")
    code.store(runtime.cell(cells.COUNT), total, STATE)
    code.finish(f"ret i64 {r0}")
    parameters = ", ".join(f"i64 {name}" for name in (*names, "%depth", "%count"))
    return "\n".join((f"define i64 @enter(ptr %routine, {parameters}) {{", *code.lines, "}"))


class Driver:
    """`drive(routine, job)` runs up to BATCH invocations.

    It loads a packet by `layout` where that applies, and by `load_record(position)` otherwise.
    """

    def __init__(
        self,
        runtime: Runtime,
        packet: Space,
        layout: NativeLayout | None,
        load_record: Callable[[int], None],
    ) -> None:
        self._runtime, self._packet = runtime, packet
        self._layout, self._load_record = layout, load_record
        self._code = Function()

    def define(self, definitions: dict[str, str]) -> None:
        code, cell = self._code, self._runtime.cell
        code.block("next")
        done = self._get(DONE)
        self._return_if(code.test("==", 64, done, str(BATCH)))
        self._return_if(code.value(f"xor i1 {code.value('call i1 @uninterrupted()')}, true"))
        with code.when(code.test("==", 64, self._get(REPEATS_LEFT), "0")):
            self._return_if(code.test("==", 64, self._get(PACKETS_LEFT), "0"))
            self._next_packet(definitions)
        self._add(REPEATS_LEFT, "-1")
        code.store(cell(cells.TAIL_CALLS), "0", STATE)
        arguments = [code.load(cell(n), STATE) for n in (cells.ARGUMENT_1, cells.ARGUMENT_2)]
        r0, total = _call(code, arguments, "0", "0")
        self._return_if(code.value(f"icmp eq i64 {total}, -1"))
        value = code.value(f"and i64 {r0}, {self._get(VALUE_MASK)}")
        for first, result in ((VALUES, value), (COUNTS, total)):
            code.store(code.offset(self._word(first), done, "i64"), result, STATE)
        self._add(DONE, "1")
        index = code.load(cell(cells.INVOCATION), STATE)
        code.store(cell(cells.INVOCATION), code.value(f"add i64 {index}, 1"), STATE)
        code.finish("br label %next")
        head = "define void @drive(ptr %routine, ptr %job) {"
        definitions["drive"] = "\n".join((head, *code.lines, "}"))

    def _next_packet(self, definitions: dict[str, str]) -> None:
        code, position = self._code, self._get(POSITION)
        record = code.offset(code.load(self._word(RECORDS), STATE, "ptr"), position)
        seconds, fraction, size = (
            code.widen(code.load(code.offset(record, n, "i32"), GUEST, "i32"), 32) for n in range(3)
        )
        whole = code.value(f"mul i64 {seconds}, {10**9}")
        part = code.value(f"mul i64 {fraction}, {self._get(TICK)}")
        code.store(self._runtime.cell(cells.CLOCK), code.value(f"add i64 {whole}, {part}"), STATE)
        if layout := self._layout:
            excess = code.value(f"sub i64 {size}, {layout.sizes.start}")
            with code.when(code.test("<", 64, excess, str(len(layout.sizes))), LIKELY):
                frame = code.offset(record, RECORD.size)
                if layout.unless:
                    with code.when(self._matches(layout.unless, frame), UNLIKELY):
                        code.finish("br label %by_python")
                self._load_by_layout(layout, frame, size)
                code.finish("br label %loaded")
        code.block("by_python")
        loaded, _ = self._runtime.call_python(code, self._load_record, [position], definitions)
        self._return_if(code.value(f"xor i1 {loaded}, true"))
        code.block("loaded")
        self._add(POSITION, code.value(f"add i64 {size}, {RECORD.size}"))
        self._add(PACKETS_LEFT, "-1")
        self._add(REPEATS_LEFT, self._get(REPEAT))

    def _load_by_layout(self, layout: NativeLayout, frame: Value, size: Value) -> None:
        code, packet = self._code, self._packet
        assert layout.headroom + layout.sizes.stop <= len(packet.storage)
        assert layout.sizes.start >= (16 if layout.rules or layout.unless else 0)
        start, context = pointer(packet.host + layout.headroom), layout.context.host

        def copy(to: Value, source: Value, length: Value | int) -> None:
            code.do(f"call void @llvm.memcpy.p0.p0.i64(ptr {to}, ptr {source}, i64 {length}, i1 0)")

        zeros = f"ptr {pointer(packet.host)}, i8 0, i64 {layout.headroom}, i1 0"
        code.do(f"call void @llvm.memset.p0.i64({zeros})")
        copy(start, frame, size)
        row = pointer(self._runtime.table + 8 * memory.ROW * packet.number)
        shown = code.value(f"sub i64 {size}, {layout.skipped}")
        window = code.offset(start, layout.skipped)
        code.store(code.offset(row, memory.BASE, "i64"), window, TABLE, "ptr")
        for column in (memory.SIZE, memory.WRITABLE):
            code.store(code.offset(row, column, "i64"), shown, TABLE)
        copy(pointer(context), pointer(memory.host_address(layout.template)), len(layout.template))
        for offset in layout.plus_size:
            field = pointer(context + offset)
            total = code.value(f"add i32 {code.load(field, GUEST, 'i32')}, {code.narrow(size, 32)}")
            code.store(field, total, GUEST, "i32")
        for rule in layout.rules:
            with code.when(self._matches(rule, frame)):
                for target, source in rule.copies:
                    if isinstance(source, slice):
                        assert source.start + len(target) <= layout.sizes.start
                        origin = code.offset(frame, source.start)
                    else:
                        origin = pointer(memory.host_address(source))
                    copy(pointer(memory.host_address(target)), origin, len(target))

    def _matches(self, rule: FrameRule, frame: Value) -> Value:
        code = self._code
        masked = code.value(f"and i128 {code.load(frame, GUEST, 'i128')}, {rule.mask}")
        return code.value(f"icmp eq i128 {masked}, {rule.value}")

    def _word(self, index: int) -> Value:
        return self._code.offset("%job", index, "i64")

    def _get(self, index: int) -> Value:
        return self._code.load(self._word(index), STATE)

    def _add(self, index: int, amount: Value) -> None:
        total = self._code.value(f"add i64 {self._get(index)}, {amount}")
        self._code.store(self._word(index), total, STATE)

    def _return_if(self, condition: Value) -> None:
        with self._code.when(condition, UNLIKELY):
            self._code.finish("ret void")
