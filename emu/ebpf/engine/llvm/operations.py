"""The instruction table's operations and conditions, in LLVM's terms."""

from emu.ebpf.engine.emitter import Value
from emu.jit.machine.ir import Function

_PLAIN = {"add", "sub", "mul", "and", "or", "xor"}
_SHIFTS = {"lsh": "shl", "rsh": "lshr", "arsh": "ashr"}
_PREDICATES = {"==": "eq", "!=": "ne", ">": "ugt", ">=": "uge", "<": "ult", "<=": "ule"}


class Operations(Function):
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
