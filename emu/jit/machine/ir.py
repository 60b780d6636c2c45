"""Writing the text of LLVM functions and modules."""

from collections.abc import Iterator
from contextlib import contextmanager

Operand = str

# Three kinds of memory that never overlap. Saying so lets LLVM keep values in registers.
DATA, LINKS, STATE = "!tbaa !2", "!tbaa !4", "!tbaa !6"
LIKELY, UNLIKELY = "!prof !7", "!prof !8"
# What code that takes words gives back: a word, and whether an exception is pending.
ANSWER = "{i64, i64}"

_METADATA = """
!0 = !{!"emu"}
!1 = !{!"data", !0}
!2 = !{!1, !1, i64 0}
!3 = !{!"links", !0}
!4 = !{!3, !3, i64 0}
!5 = !{!"state", !0}
!6 = !{!5, !5, i64 0}
!7 = !{!"branch_weights", i32 2000, i32 1}
!8 = !{!"branch_weights", i32 1, i32 2000}
"""


class Module:
    """It holds no address, so the same text serves every process."""

    def __init__(self) -> None:
        self.definitions: dict[str, str] = {}
        self._constants: dict[bytes, str] = {}

    def memory(self, symbol: str) -> Operand:
        """LLVM takes it that the memory of two symbols never overlaps."""
        self.definitions[symbol] = f"@{symbol} = external global [0 x i8]"
        return f"@{symbol}"

    def function(self, symbol: str) -> Operand:
        """A call gives its own types."""
        self.definitions[symbol] = f"declare void @{symbol}() nounwind nonlazybind"
        return f"@{symbol}"

    def constant(self, data: bytes) -> Operand:
        name = self._constants.setdefault(data, f"data.{len(self._constants)}")
        text = "".join(f"\\{byte:02x}" for byte in data)
        self.definitions[name] = f'@{name} = private constant [{len(data)} x i8] c"{text}"'
        return f"@{name}"

    def text(self) -> str:
        return "\n".join((*self.definitions.values(), _METADATA))


class Function:
    def __init__(self) -> None:
        self._slots: list[str] = []
        self._lines: list[str] = []
        self._scratch: dict[int, Operand] = {}
        self._names = 0
        self.is_open = True

    def text(self, head: str) -> str:
        return "\n".join((f"define {head} nounwind {{", *self._slots, *self._lines, "}"))

    def fresh(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def slot(self, type_: str, *, zeroed: bool = False) -> Operand:
        """Room on the stack. LLVM lifts it into registers where it can."""
        self._slots.append(f"{(name := self.fresh('%s'))} = alloca {type_}, align 16")
        if zeroed:
            self._slots.append(f"store {type_} zeroinitializer, ptr {name}")
        return name

    def scratch(self, words: int) -> Operand:
        """Room that all who ask for so much share."""
        if words not in self._scratch:
            self._scratch[words] = self.slot(f"[{words} x i64]")
        return self._scratch[words]

    def do(self, text: str) -> None:
        if not self.is_open:  # what follows a jump is dead, but still needs a block
            self.block(self.fresh("dead"))
        self._lines.append(text)

    def value(self, text: str) -> Operand:
        self.do(f"{(name := self.fresh('%v'))} = {text}")
        return name

    def finish(self, text: str) -> None:
        """End the current block."""
        self.do(text)
        self.is_open = False

    def block(self, label: str) -> None:
        """Start a block, which the current one falls into unless it has ended."""
        if self.is_open:
            self._lines.append(f"br label %{label}")
        self._lines.append(f"{label}:")
        self.is_open = True

    def jump(self, label: str) -> None:
        self.finish(f"br label %{label}")

    def leave_unless(self, condition: Operand, label: str, weights: str = "") -> None:
        rest = self.fresh("on")
        self.finish(f"br i1 {condition}, label %{rest}, label %{label}{weights and ', '}{weights}")
        self.block(rest)

    @contextmanager
    def when(self, condition: Operand, weights: str = "") -> Iterator[None]:
        self.leave_unless(condition, rest := self.fresh("rest"), weights)
        yield
        self.block(rest)

    def load(self, place: Operand, kind: str, type_: str = "i64") -> Operand:
        return self.value(f"load {type_}, ptr {place}, align 1, {kind}")

    def store(self, place: Operand, value: Operand, kind: str, type_: str = "i64") -> None:
        self.do(f"store {type_} {value}, ptr {place}, align 1, {kind}")

    def offset(self, place: Operand, index: Operand | int, type_: str = "i8") -> Operand:
        return self.value(f"getelementptr {type_}, ptr {place}, i64 {index}")

    def narrow(self, value: Operand, bits: int, wide: int = 64) -> Operand:
        if value.isdigit():
            return str(int(value) & (1 << bits) - 1)
        return value if bits == wide else self.value(f"trunc i{wide} {value} to i{bits}")

    def widen(self, value: Operand, bits: int, wide: int = 64, *, signed: bool = False) -> Operand:
        if bits == wide or (value.isdigit() and not signed):
            return value
        return self.value(f"{'sext' if signed else 'zext'} i{bits} {value} to i{wide}")

    def gather(self, type_: str, *parts: str) -> Operand:
        """A struct, from each part's type and operand."""
        whole = "poison"
        for position, part in enumerate(parts):
            whole = self.value(f"insertvalue {type_} {whole}, {part}, {position}")
        return whole

    def part(self, type_: str, whole: Operand, position: int) -> Operand:
        return self.value(f"extractvalue {type_} {whole}, {position}")
