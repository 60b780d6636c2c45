"""The llvm tier's back end: routines become the text of one LLVM module."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from emu.ebpf.engine.emitter import Emitter, Object, Value
from emu.ebpf.engine.llvm.memory import Located, ends_inside, locate
from emu.ebpf.engine.llvm.module import GuestModule
from emu.ebpf.engine.llvm.operations import Operations
from emu.ebpf.engine.plan import Bump
from emu.ebpf.isa.decoder import REGISTERS
from emu.ebpf.isa.integers import WORD
from emu.ebpf.runtime import cells
from emu.ebpf.runtime.cells import PHASE_MASK, Phase
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import INDEX_SHIFT, Memory, Space
from emu.instrument.image import Routine
from emu.instrument.storage import Buffer
from emu.jit import array, compiled, u64
from emu.jit.language.runtime import PyErr_Occurred
from emu.jit.machine.ir import ANSWER, DATA, LIKELY, STATE, UNLIKELY

_RESULT = "{i64, i64, i64, i64, i64, i64, i64}"  # r0-r5 and the instruction count
_POLL_INTERVAL = 1 << 22  # instructions between looks at Ctrl-C
_PARAMETERS = (*REGISTERS[:10], "depth", "n")
_RESULTS = (*REGISTERS[:6], "n")


class _Checked(NamedTuple):
    """What is proven of the object that a register points into. Offsets are from the register."""

    located: Located
    anchor: int  # the offset that `located` stands for
    lowest: int
    readable_to: int
    writable_to: int | None


@compiled
def _note_abort(run: Invocation, site: int, count: int, depth: int, address: int) -> None:
    """Each frame that gives up calls it, the innermost first. It leaves an exception pending."""
    state = run.cells
    if not state[cells.ABORT_SITE]:
        state[cells.ABORT_SITE], state[cells.ABORT_COUNT] = site, count
        state[cells.ABORT_DEPTH], state[cells.ABORT_ADDRESS] = depth, address
        if not PyErr_Occurred():
            raise cells.Trap


class LlvmEmitter(Emitter):
    """Variables are allocas, which LLVM lifts into registers. An abort returns n = -1."""

    def __init__(self, memory: Memory, run: Invocation, resolve: Callable[[int], int]) -> None:
        self._run, self._resolve, self.module = run, resolve, GuestModule()
        self._table, self._cells = self.module.buffer(memory.table), self.module.buffer(run.cells)
        self.callees: list[Routine] = []
        self._resume_at: int | None = None

    def resume_next(self, label: int) -> tuple[memoryview, list[str]]:
        """The next routine is named `resumed`, and starts at `label` with variables from an array.

        The list gets their names. Its `entry` leaves r0-r5 and `n` in the same array.
        """
        self._resume_at, self._handed, self._names = label, array(u64, 64), list[str]()
        return self._handed, self._names

    def begin(self, routine: Routine, stack: Space, *, keeps_registers: bool) -> None:
        self._routine, self._keeps_registers = routine, keeps_registers
        self._code = code = Operations()
        self._variables: dict[str, Value] = {}
        self._checked: dict[str, _Checked] = {}
        self._exits: set[str] = set()
        for name in _PARAMETERS:
            self.set(name, f"%in.{name}")
        self._frame_bytes = size = stack.stride
        frame = code.value(f"shl i64 %in.depth, {INDEX_SHIFT}")
        self.set("r10", code.value(f"or i64 {frame}, {stack.first + size}"))
        self._frame = code.offset(self.module.buffer(stack.storage), "%in.depth", f"[{size} x i8]")
        self._schedule_poll()
        if self._resume_at is not None:
            code.jump("resume")

    def end(self) -> None:
        code, name = self._code, f"f{self._routine.pc}"
        if self._resume_at is not None:
            code.block("resume")
            self._names += (variable for variable in self._variables if variable != "r10")
            for n, variable in enumerate(self._names):
                self.set(
                    variable,
                    code.load(code.offset(self.module.buffer(self._handed), n, "i64"), STATE),
                )
            self.goto(self._resume_at)
            name, self._resume_at = "resumed", None
        for exit_ in sorted(self._exits):
            code.block(exit_)
            if exit_.endswith(".keep"):
                first = code.value(f"mul i64 %in.depth, {cells.MUTABLE_REGISTERS}")
                for cell, register in enumerate(REGISTERS[:10], cells.ABANDONED):
                    self.set_cell(cell, self.get(register), first)
            if exit_.startswith("abort"):
                where = map(self.get, ("site", "n", "depth", "address"))
                self.module.call(code, _note_abort, [Object(self._run), *where], answers=False)
            failure = code.value(f"insertvalue {_RESULT} poison, i64 -1, {len(_RESULTS) - 1}")
            code.finish(f"ret {_RESULT} {failure}")
        parameters = ", ".join(f"i64 %in.{name}" for name in _PARAMETERS)
        self.module.definitions[name] = code.text(f"internal {_RESULT} @{name}({parameters})")

    def export(self, function: str) -> None:
        """For other modules to call, and with an `entry` that takes r1-r5 and the depth."""
        self._code = code = Operations()
        names = [f"%{name}" for name in (*REGISTERS[1:6], "depth")]
        state = ("0", *names[:5], "0", "0", "0", "0", names[5], self.cell(cells.COUNT))
        result = code.value(
            f"call {_RESULT} @{function}({', '.join(f'i64 {v}' for v in state)}) noinline"
        )
        r0, count = code.part(_RESULT, result, 0), code.part(_RESULT, result, len(_RESULTS) - 1)
        with code.when(code.test("==", 64, count, str(WORD)), UNLIKELY):
            code.finish(f"ret {ANSWER} {{i64 0, i64 1}}")
        self.set_cell(cells.COUNT, count)
        for n in range(len(_RESULTS)) if function == "resumed" else ():
            place = code.offset(self.module.buffer(self._handed), n, "i64")
            code.store(place, code.part(_RESULT, result, n), STATE)
        code.finish(f"ret {ANSWER} {code.gather(ANSWER, f'i64 {r0}', 'i64 0')}")
        definitions, parameters = self.module.definitions, ", ".join(f"i64 {n}" for n in names)
        definitions["entry"] = code.text(f"{ANSWER} @entry({parameters})")
        definitions[function] = definitions[function].replace("internal", "hidden", 1)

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
                f"insertvalue {_RESULT} {result}, i64 {self.get(name)}, {position}"
            )
        self._code.finish(f"ret {_RESULT} {result}")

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
            check = (
                f"{self.module.function('PyErr_CheckSignals')}() memory(inaccessiblemem: readwrite)"
            )
            self._require(code.value(f"icmp eq i32 {code.value(f'call i32 {check}')}, 0"))
            self._schedule_poll()

    def get(self, variable: str) -> Value:
        return self._code.value(f"load i64, ptr {self._variable(variable)}")

    def set(self, variable: str, value: Value) -> None:
        self._checked.pop(variable, None)
        self._code.do(f"store i64 {value}, ptr {self._variable(variable)}")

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
        return self._code.widen(self._code.load(place, DATA, f"i{bits}"), bits)

    def store(self, register: str, offset: int, bits: int, value: Value) -> None:
        place = self._place(register, offset, bits // 8, True)
        self._code.store(place, self._code.narrow(value, bits), DATA, f"i{bits}")

    def bump(self, bump: Bump) -> None:
        code = self._code
        place = code.offset(self.module.buffer(bump.cells), bump.position, "i64")
        code.store(place, code.value(f"add i64 {code.load(place, STATE)}, {bump.amount}"), STATE)

    def record(self, buffer: Buffer, row: Sequence[Value]) -> None:
        code, words = self._code, self.module.buffer(buffer.words)
        used = code.load(words, STATE)
        last = code.offset(words, used, "i64")
        for position, value in enumerate(row, 1):
            code.store(code.offset(last, position, "i64"), value, STATE)
        code.store(words, used := code.value(f"add i64 {used}, {len(row)}"), STATE)
        with code.when(code.test(">=", 64, used, str(buffer.limit)), UNLIKELY):
            self.call_host(buffer.drain, [])

    def call_host(self, function: Callable[..., object], args: Sequence[Value | Object]) -> None:
        self._require(self.module.call(self._code, function, args, answers=False)[0])

    def ask_host(self, function: Callable[..., int], args: Sequence[Value | Object]) -> Value:
        succeeded, result = self.module.call(self._code, function, args, answers=True)
        self._require(succeeded)
        return result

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
        result = code.value(f"call {_RESULT} {function}({', '.join(f'i64 {v}' for v in values)})")
        parts = [code.value(f"extractvalue {_RESULT} {result}, {n}") for n in range(len(_RESULTS))]
        code.leave_unless(code.test("s>=", 64, parts[-1], "0"), self._exit("unwind"), LIKELY)
        for name, part in zip(_RESULTS, parts, strict=True):
            self.set(name, part)

    def _variable(self, name: str) -> Value:
        if name not in self._variables:
            self._variables[name] = self._code.slot("i64")
        return self._variables[name]

    def _cell_pointer(self, index: int, plus: Value) -> Value:
        place = self._code.offset(self._cells, index, "i64")
        return place if plus == "0" else self._code.offset(place, plus, "i64")

    def _schedule_poll(self) -> None:
        later = self._code.value(f"add i64 {self.get('n')}, {_POLL_INTERVAL}")
        budget = self._run.budget
        self.set("poll_at", self._code.value(f"call i64 @llvm.umin.i64(i64 {later}, i64 {budget})"))

    def _place(self, register: str, offset: int, size: int, write: bool) -> Value:
        """The host pointer for an access, checking only what earlier ones have not proven."""
        code, end = self._code, offset + size
        if register == "r10" and offset >= -self._frame_bytes and end <= 0:
            return code.offset(self._frame, self._frame_bytes + offset)
        address = code.value(f"add i64 {self.get(register)}, {offset}")
        conditions = []
        known = self._checked.get(register)
        if known is None:
            located = locate(code, self._table, address)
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
        self._code.leave_unless(condition, self._exit("abort"), LIKELY)

    def _exit(self, kind: str) -> str:
        """A block that ends the function: `abort` notes the site; `unwind` passes it on."""
        keeps = self._keeps_registers and self.site & PHASE_MASK < Phase.LEFT
        self._exits.add(label := kind + ".keep" * keeps)
        return label
