"""eBPF's operations as Python expressions, and the functions that those call."""

import struct
from typing import Any

from emu.ebpf.engine.emitter import Value
from emu.ebpf.isa.integers import signed
from emu.ebpf.runtime.cells import Trap

_FORMATS = {8: "<B", 16: "<H", 32: "<I", 64: "<Q"}
_WRAPPING = {"add": "+", "sub": "-", "mul": "*"}
_BITWISE = {"and": "&", "or": "|", "xor": "^"}


def _sdiv(left: int, right: int, bits: int) -> int:
    """Towards zero, where Python's operators round down."""
    left, right = signed(left, bits), signed(right, bits)
    quotient = abs(left) // abs(right) if right else 0
    return (quotient if (left < 0) == (right < 0) else -quotient) & (1 << bits) - 1


def _smod(left: int, right: int, bits: int) -> int:
    return (left - _sdiv(left, right, bits) * right) & (1 << bits) - 1


def _divide(left: int, right: int) -> int:
    return left // right if right else 0


def _modulo(left: int, right: int) -> int:
    return left % right if right else left


def _swap(value: int, size: int) -> int:
    return int.from_bytes(value.to_bytes(size, "little"), "big")


RUNTIME: dict[str, Any] = {
    "Trap": Trap,
    "sdiv": _sdiv,
    "smod": _smod,
    "div": _divide,
    "mod": _modulo,
    "swap": _swap,
    **{f"load{bits}": struct.Struct(code).unpack_from for bits, code in _FORMATS.items()},
    **{f"store{bits}": struct.Struct(code).pack_into for bits, code in _FORMATS.items()},
}


def low(value: Value, bits: int) -> Value:
    mask = (1 << bits) - 1
    if value.isdigit():
        return str(int(value) & mask)
    return value if bits == 64 else f"({value}&{mask})"


def _as_signed(value: Value, bits: int) -> Value:
    sign = 1 << bits - 1
    return f"(({low(value, bits)}^{sign})-{sign})"


def spell_alu(op: str, bits: int, left: Value, right: Value) -> Value:
    mask = (1 << bits) - 1
    if op == "mov":
        return low(right, bits)
    if op in _WRAPPING:
        if right.isdigit():
            right = str(signed(int(right), bits))  # small integers are quicker
        return f"({left}{_WRAPPING[op]}{right}&{mask})"
    if op in _BITWISE:
        if op == "and" and right.isdigit():
            return f"({left}&{low(right, bits)})"
        return low(f"({left}{_BITWISE[op]}{right})", bits)
    if op in ("lsh", "rsh", "arsh"):
        count = str(int(right) % bits) if right.isdigit() else f"({right}&{bits - 1})"
        if op == "rsh":
            return f"({low(left, bits)}>>{count})"
        shifted = f"{left}<<{count}" if op == "lsh" else f"{_as_signed(left, bits)}>>{count}"
        return f"({shifted}&{mask})"
    if op in ("div", "mod"):
        left, right = low(left, bits), low(right, bits)
        if right.isdigit() and int(right):
            return f"({left}{'//' if op == 'div' else '%'}{right})"
        return f"{op}({left},{right})"
    if op in ("sdiv", "smod"):
        return f"{op}({left},{right},{bits})"
    if op == "neg":
        return f"(-{right}&{mask})"
    if op.startswith("sext"):
        return f"({_as_signed(right, int(op[4:]))}&{mask})"
    if op.startswith("swap"):
        return f"swap({low(right, int(op[4:]))},{int(op[4:]) // 8})"
    return low(right, int(op.removeprefix("low")))


def spell_test(op: str, bits: int, left: Value, right: Value) -> Value:
    left, right = low(left, bits), low(right, bits)
    if op[0] == "s":  # flipping the sign bit puts signed numbers in unsigned order
        sign = 1 << bits - 1
        return f"({left}^{sign}){op[1:]}({right}^{sign})"
    return f"{left}{op}{right}"
