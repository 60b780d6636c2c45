"""The llvm tier's back end: routines become the text of one LLVM module."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from emu.ebpf.engine.emitter import Emitter, Object, Value
from emu.ebpf.engine.llvm import helpers
from emu.ebpf.engine.llvm.ir import GUEST, LIKELY, STATE, UNLIKELY, Function, pointer
from emu.ebpf.engine.llvm.memory import Located, ends_inside, locate
from emu.ebpf.engine.llvm.runtime import POLL_INTERVAL, RESULT, Runtime
from emu.ebpf.engine.plan import Bump
from emu.ebpf.helpers.registry import Model
from emu.ebpf.isa.decoder import REGISTERS
from emu.ebpf.isa.integers import WORD
from emu.ebpf.isa.table import FRAME_BYTES
from emu.ebpf.maps.base import Map
from emu.ebpf.runtime import cells
from emu.ebpf.runtime.cells import PHASE_MASK, Phase
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import INDEX_SHIFT, host_address
from emu.instrument.image import Routine
from emu.instrument.storage import Buffer

_PARAMETERS = (*REGISTERS[:10], "depth", "n")
_RESULTS = (*REGISTERS[:6], "n")


class _Checked(NamedTuple):
    """What is proven of the object that a register points into. Offsets are from the register."""

    located: Located
    anchor: int  # the offset that `located` stands for
    lowest: int
    readable_to: int
    writable_to: int | None


class LlvmEmitter(Emitter):
    """Variables are allocas, which LLVM lifts into registers. An abort returns n = -1."""

    def __init__(self, run: Invocation, runtime: Runtime, resolve: Callable[[int], int]) -> None:
        self._run, self._runtime, self._resolve = run, runtime, resolve
        self.definitions: dict[str, str] = {}
        self.callees: list[Routine] = []

    def begin(self, routine: Routine, *, keeps_registers: bool) -> None:
        self._routine, self._keeps_registers = routine, keeps_registers
        self._code = code = Function()
        self._variables: dict[str, None] = dict.fromkeys(("site", "address"))
        self._checked: dict[str, _Checked] = {}
        self._exits: set[str] = set()
        for name in _PARAMETERS:
            self.set(name, f"%in.{name}")
        stack = self._run.stack
        frame = code.value(f"shl i64 %in.depth, {INDEX_SHIFT}")
        self.set("r10", code.value(f"or i64 {frame}, {stack.first + FRAME_BYTES}"))
        self._frame = code.offset(pointer(stack.host), "%in.depth", f"[{FRAME_BYTES} x i8]")
        self._schedule_poll()

    def end(self) -> None:
        code = self._code
        for exit_ in sorted(self._exits):
            code.block(exit_)
            if exit_.endswith(".keep"):
                first = code.value(f"mul i64 %in.depth, {cells.MUTABLE_REGISTERS}")
                for cell, register in enumerate(REGISTERS[:10], cells.ABANDONED):
                    self.set_cell(cell, self.get(register), first)
            if exit_.startswith("abort"):
                where = ", ".join(f"i64 {self.get(v)}" for v in ("site", "n", "depth", "address"))
                code.do(f"call void @note_abort({where})")
            failure = code.value(f"insertvalue {RESULT} poison, i64 -1, {len(_RESULTS) - 1}")
            code.finish(f"ret {RESULT} {failure}")
        parameters = ", ".join(f"i64 %in.{name}" for name in _PARAMETERS)
        name = f"f{self._routine.pc}"
        self.definitions[name] = "\n".join(
            (
                f"define internal {RESULT} @{name}({parameters}) nounwind {{",
                *(f"%{variable} = alloca i64" for variable in self._variables),
                *code.lines,
                "}",
            )
        )

    def label(self, label: int, *, sole_entry_from_above: bool = False) -> None:
        self._code.block(f"at{label}")
        if not sole_entry_from_above:
            self._checked = {}

    def goto(self, label: int) -> None:
        self._code.finish(f"br label %at{label}")

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self._code.when(condition):
            yield

    def leave(self) -> None:
        result = "poison"
        for position, name in enumerate(_RESULTS):
            result = self._code.value(
                f"insertvalue {RESULT} {result}, i64 {self.get(name)}, {position}"
            )
        self._code.finish(f"ret {RESULT} {result}")

    def abort(self) -> None:
        self.set("site", str(self.site))
        self._code.finish(f"br label %{self._exit('abort')}")

    def charge(self, instructions: int, *, polls: bool) -> None:
        code, budget = self._code, str(self._run.budget)
        self.set("n", count := code.value(f"add nuw nsw i64 {self.get('n')}, {instructions}"))
        if not polls:
            self._require(code.test("<=", 64, count, budget))
            return
        with code.when(code.test(">", 64, count, self.get("poll_at")), UNLIKELY):
            self._require(code.test("<=", 64, count, budget))
            self._require(code.value("call i1 @uninterrupted()"))
            self._schedule_poll()

    def get(self, variable: str) -> Value:
        return self._code.value(f"load i64, ptr %{variable}")

    def set(self, variable: str, value: Value) -> None:
        self._variables[variable] = None
        self._checked.pop(variable, None)
        self._code.do(f"store i64 {value}, ptr %{variable}")

    def hold(self, value: Value) -> Value:
        return value

    def alu(self, op: str, bits: int, left: Value, right: Value) -> Value:
        return self._code.alu(op, bits, left, right)

    def test(self, op: str, bits: int, left: Value, right: Value) -> Value:
        return self._code.test(op, bits, left, right)

    def select(self, condition: Value, then: Value, otherwise: Value) -> Value:
        return self._code.value(f"select i1 {condition}, i64 {then}, i64 {otherwise}")

    def cell(self, index: int, plus: Value = "0") -> Value:
        return self._code.load(self._cell_pointer(index, plus), STATE)

    def set_cell(self, index: int, value: Value, plus: Value = "0") -> None:
        self._code.store(self._cell_pointer(index, plus), value, STATE)

    def load(self, register: str, offset: int, bits: int, *, for_update: bool = False) -> Value:
        place = self._place(register, offset, bits // 8, for_update)
        return self._code.widen(self._code.load(place, GUEST, f"i{bits}"), bits)

    def store(self, register: str, offset: int, bits: int, value: Value) -> None:
        place = self._place(register, offset, bits // 8, True)
        self._code.store(place, self._code.narrow(value, bits), GUEST, f"i{bits}")

    def bump(self, bump: Bump) -> None:
        code, place = self._code, pointer(host_address(bump.cells) + 8 * bump.position)
        code.store(place, code.value(f"add i64 {code.load(place, STATE)}, {bump.amount}"), STATE)

    def record(self, buffer: Buffer, row: Sequence[Value]) -> None:
        code, words = self._code, pointer(host_address(buffer.words))
        used = code.load(words, STATE)
        last = code.offset(words, used, "i64")
        for position, value in enumerate(row, 1):
            code.store(code.offset(last, position, "i64"), value, STATE)
        code.store(words, used := code.value(f"add i64 {used}, {len(row)}"), STATE)
        with code.when(code.test(">=", 64, used, str(buffer.limit)), UNLIKELY):
            self.call_host(buffer.drain, [])

    def call_host(self, function: Callable[..., object], args: Sequence[Value | Object]) -> None:
        self._require(self._runtime.call_python(self._code, function, args, self.definitions)[0])

    def ask_host(self, function: Callable[..., int], args: Sequence[Value | Object]) -> Value:
        succeeded, result = self._runtime.call_python(
            self._code, function, args, self.definitions, wants_result=True
        )
        self._require(succeeded)
        return result

    def call_helper(self, model: Model, args: Sequence[Value], known_map: Map | None) -> Value:
        shortcut = helpers.shortcut(
            self._code, self._runtime, self.definitions, model, args, known_map
        )
        if shortcut is None:
            return super().call_helper(model, args, known_map)
        self._require(self._code.test("!=", 64, shortcut, str(WORD)))
        return shortcut

    def resolve(self, pc: Value) -> Value:
        return self.ask_host(self._resolve, [pc])

    def call_routine(self, callee: Routine | Value, depth: Value) -> None:
        code = self._code
        if isinstance(callee, Routine):
            self.callees.append(callee)
            function = f"@f{callee.pc}"
        else:
            function = code.value(f"inttoptr i64 {callee} to ptr")
        values = (*map(self.get, REGISTERS[:10]), depth, self.get("n"))
        result = code.value(f"call {RESULT} {function}({', '.join(f'i64 {v}' for v in values)})")
        parts = [code.value(f"extractvalue {RESULT} {result}, {n}") for n in range(len(_RESULTS))]
        self._branch_unless(code.test("!=", 64, parts[-1], str(WORD)), self._exit("unwind"))
        for name, part in zip(_RESULTS, parts, strict=True):
            self.set(name, part)

    def _cell_pointer(self, index: int, plus: Value) -> Value:
        place = self._runtime.cell(index)
        return place if plus == "0" else self._code.offset(place, plus, "i64")

    def _schedule_poll(self) -> None:
        later = self._code.value(f"add i64 {self.get('n')}, {POLL_INTERVAL}")
        budget = self._run.budget
        self.set("poll_at", self._code.value(f"call i64 @llvm.umin.i64(i64 {later}, i64 {budget})"))

    def _place(self, register: str, offset: int, size: int, write: bool) -> Value:
        """The host pointer for an access, checking only what earlier ones have not proven."""
        code, end = self._code, offset + size
        if register == "r10" and offset >= -FRAME_BYTES and end <= 0:
            return code.offset(self._frame, FRAME_BYTES + offset)
        address = code.value(f"add i64 {self.get(register)}, {offset}")
        conditions = []
        known = self._checked.get(register)
        if known is None:
            located = locate(code, self._runtime.table, address)
            known = _Checked(located, offset, offset, offset, None)
            conditions.append(located.exists)
        located, anchor, lowest, readable_to, writable_to = known
        if offset < lowest:
            conditions.append(code.test(">=", 64, located.offset, str(anchor - offset)))
        if writable_to is None or end > writable_to if write else end > readable_to:
            conditions.append(ends_inside(code, located, end - anchor, write=write))
            writable_to = end if write else writable_to
        if conditions:
            self.set("address", address)
            proven = conditions[0]
            for condition in conditions[1:]:
                proven = code.value(f"and i1 {proven}, {condition}")
            self._require(proven)
        lowest, readable_to = min(lowest, offset), max(readable_to, end)
        self._checked[register] = _Checked(located, anchor, lowest, readable_to, writable_to)
        return code.offset(located.host, offset - anchor)

    def _require(self, condition: Value) -> None:
        self.set("site", str(self.site))
        self._branch_unless(condition, self._exit("abort"))

    def _branch_unless(self, condition: Value, label: str) -> None:
        fine = self._code.fresh("fine")
        self._code.finish(f"br i1 {condition}, label %{fine}, label %{label}, {LIKELY}")
        self._code.block(fine)

    def _exit(self, kind: str) -> str:
        """A block that ends the function: `abort` notes the site; `unwind` passes it on."""
        keeps = self._keeps_registers and self.site & PHASE_MASK < Phase.LEFT
        self._exits.add(label := kind + ".keep" * keeps)
        return label
