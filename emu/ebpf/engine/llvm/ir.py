"""Writing the text of one LLVM function."""

from collections.abc import Iterator
from contextlib import contextmanager

Value = str

# Three kinds of memory that never overlap. Saying so lets LLVM keep values in registers.
GUEST, TABLE, STATE = "!tbaa !2", "!tbaa !4", "!tbaa !6"
LIKELY, UNLIKELY = "!prof !7", "!prof !8"
METADATA = """
!0 = !{!"emu"}
!1 = !{!"guest", !0}
!2 = !{!1, !1, i64 0}
!3 = !{!"table", !0}
!4 = !{!3, !3, i64 0}
!5 = !{!"state", !0}
!6 = !{!5, !5, i64 0}
!7 = !{!"branch_weights", i32 2000, i32 1}
!8 = !{!"branch_weights", i32 1, i32 2000}
"""

_PLAIN = {"add", "sub", "mul", "and", "or", "xor"}
_SHIFTS = {"lsh": "shl", "rsh": "lshr", "arsh": "ashr"}
_PREDICATES = {"==": "eq", "!=": "ne", ">": "ugt", ">=": "uge", "<": "ult", "<=": "ule"}


def pointer(address: int) -> Value:
    return f"inttoptr (i64 {address} to ptr)"


class Function:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names = 0
        self._open = True

    def fresh(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def do(self, text: str) -> None:
        if not self._open:  # what follows a jump is dead, but still needs a block
            self.block(self.fresh("dead"))
        self.lines.append(text)

    def value(self, text: str) -> Value:
        self.do(f"{(name := self.fresh('%v'))} = {text}")
        return name

    def finish(self, text: str) -> None:
        """End the current block."""
        self.do(text)
        self._open = False

    def block(self, label: str) -> None:
        """Start a block, which the current one falls into unless it has ended."""
        if self._open:
            self.lines.append(f"br label %{label}")
        self.lines.append(f"{label}:")
        self._open = True

    @contextmanager
    def when(self, condition: Value, weights: str = "") -> Iterator[None]:
        then, rest = self.fresh("then"), self.fresh("rest")
        self.finish(f"br i1 {condition}, label %{then}, label %{rest}{weights and ', '}{weights}")
        self.block(then)
        yield
        self.block(rest)

    def load(self, place: Value, kind: str, type_: str = "i64") -> Value:
        return self.value(f"load {type_}, ptr {place}, align 1, {kind}")

    def store(self, place: Value, value: Value, kind: str, type_: str = "i64") -> None:
        self.do(f"store {type_} {value}, ptr {place}, align 1, {kind}")

    def offset(self, place: Value, index: Value | int, type_: str = "i8") -> Value:
        return self.value(f"getelementptr {type_}, ptr {place}, i64 {index}")

    def narrow(self, value: Value, bits: int, wide: int = 64) -> Value:
        if value.isdigit():
            return str(int(value) & (1 << bits) - 1)
        return value if bits == wide else self.value(f"trunc i{wide} {value} to i{bits}")

    def widen(self, value: Value, bits: int) -> Value:
        if bits == 64 or value.isdigit():
            return value
        return self.value(f"zext i{bits} {value} to i64")

    def test(self, op: str, bits: int, left: Value, right: Value) -> Value:
        left, right = self.narrow(left, bits), self.narrow(right, bits)
        if op == "&":
            return self.value(f"icmp ne i{bits} {self.value(f'and i{bits} {left}, {right}')}, 0")
        predicate = "s" + _PREDICATES[op[1:]][1:] if op[0] == "s" else _PREDICATES[op]
        return self.value(f"icmp {predicate} i{bits} {left}, {right}")

    def alu(self, op: str, bits: int, left: Value, right: Value) -> Value:
        if op.startswith(("low", "swap")):
            width = int(op.lstrip("lowsap"))
            part = self.narrow(right, width)
            if op.startswith("swap"):
                part = self.value(f"call i{width} @llvm.bswap.i{width}(i{width} {part})")
            return self.widen(part, width)
        if op.startswith("sext"):
            part = self.narrow(right, int(op[4:]))
            return self.widen(self.value(f"sext i{op[4:]} {part} to i{bits}"), bits)
        left, right = self.narrow(left, bits), self.narrow(right, bits)
        return self.widen(self._arithmetic(op, f"i{bits}", left, right), bits)

    def _arithmetic(self, op: str, type_: str, left: Value, right: Value) -> Value:
        value = self.value
        if op == "mov":
            return right
        if op == "neg":
            return value(f"sub {type_} 0, {right}")
        if op in _PLAIN:
            return value(f"{op} {type_} {left}, {right}")
        # LLVM leaves wide shifts, division by zero and INT_MIN / -1 undefined; eBPF does not.
        if op in _SHIFTS:
            count = value(f"and {type_} {right}, {int(type_[1:]) - 1}")
            return value(f"{_SHIFTS[op]} {type_} {left}, {count}")

        def choose(condition: Value, then: Value, otherwise: Value) -> Value:
            return value(f"select i1 {condition}, {type_} {then}, {type_} {otherwise}")

        signed, divides = op[0] == "s", op.endswith("div")
        zero = value(f"icmp eq {type_} {right}, 0")
        divisor = choose(zero, "1", right)
        if signed:
            minus_one = value(f"icmp eq {type_} {right}, -1")
            divisor = choose(minus_one, "1", divisor)
        name = ("s" if signed else "u") + ("div" if divides else "rem")
        result = value(f"{name} {type_} {left}, {divisor}")
        if signed and divides:
            result = choose(minus_one, value(f"sub {type_} 0, {left}"), result)
        return choose(zero, "0" if divides else left, result)
