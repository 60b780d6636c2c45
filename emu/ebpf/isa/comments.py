"""What an eBPF instruction does, in a few words."""

from collections.abc import Callable
from functools import lru_cache

from emu.ebpf.isa.decoder import Decoded, Invalid
from emu.ebpf.isa.table import FRAME_POINTER, Kind
from emu.instrument.image import Instruction
from emu.loaders.bpf.specs import Reference, Referent

_ARITHMETIC = {
    "add": "add {b} to {a}",
    "sub": "subtract {b} from {a}",
    "mul": "multiply {a} by {b}",
    "div": "divide {a} by {b}, unsigned",
    "sdiv": "divide {a} by {b}, signed",
    "mod": "remainder of {a} over {b}, unsigned",
    "smod": "remainder of {a} over {b}, signed",
    "or": "set the bits of {b} in {a}",
    "and": "keep the bits of {b} in {a}",
    "xor": "flip the bits of {b} in {a}",
    "lsh": "shift {a} left by {b}",
    "rsh": "shift {a} right by {b}",
    "arsh": "shift {a} right by {b}, keeping its sign",
    "mov": "set {a} to {b}",
    "neg": "negate {a}",
    "sext": "sign-extend the low {n} bits of {b}",
    "low": "low {n} bits of {a}, as little-endian",
    "swap": "reverse the bytes in the low {n} bits of {a}",
}
_RELATIONS = {
    "==": "equals {}",
    "!=": "is not {}",
    "&": "has any bit of {}",
    ">": "is above {}",
    ">=": "is at least {}",
    "<": "is below {}",
    "<=": "is at most {}",
}
_REFERENTS = {
    Referent.MAP: "the map {}",
    Referent.DATA: "address of {}",
    Referent.FUNCTION: "address of the function {}",
    Referent.EXTERN: "address of {}, which the kernel supplies",
}
# By the `src` field of a wide load, from 1.
_PSEUDO_LOADS = (
    "a map, by its descriptor",
    "address in a map's value, by its descriptor",
    "address of a kernel variable",
    "address of a function",
    "a map, by its index",
    "address in a map's value, by its index",
)


def comment(ins: Instruction, reference: Reference | None) -> str:
    operation = ins.operation
    if not isinstance(operation, Decoded):
        return operation.problem if isinstance(operation, Invalid) else ""
    kind = operation.form.kind
    if kind is Kind.HELPER:
        arguments = ", ".join(f"r{n + 1}" for n in range(operation.arguments))
        if ins.is_tail_call:
            return "go on in the program at slot r3 of the map r2, if there is one"
        return f"r0 = {ins.callee}({arguments})"
    if kind is Kind.LOCAL_CALL:
        return f"call the function {ins.callee or hex(ins.target or 0)}"
    if reference:
        return _REFERENTS[reference.referent].format(ins.symbol)
    return _plain_comment(operation)


@lru_cache(maxsize=1 << 12)
def _plain_comment(op: Decoded) -> str:
    return _BY_KIND[op.form.kind](op)


def _register(op: Decoded, number: int) -> str:
    return f"{'r' if op.form.bits == 64 else 'w'}{number}"


def _operand(op: Decoded) -> str:
    if op.form.uses_src:
        return _register(op, op.src)
    if op.form.op in ("and", "or", "xor", "&"):
        return hex(op.imm & (1 << op.form.bits) - 1)
    return str(op.imm)


def _bytes(op: Decoded) -> str:
    return "a byte" if op.form.bits == 8 else f"{op.form.bits // 8} bytes"


def _place(base: int, offset: int) -> str:
    if base == FRAME_POINTER:
        return f"the stack at {offset}"
    return f"r{base}{offset:+}" if offset else f"r{base}"


def _arithmetic(op: Decoded) -> str:
    name = op.form.op.rstrip("0123456789")
    if name == "mov" and op.form.uses_src and op.src == FRAME_POINTER:
        return f"point r{op.dst} at the top of the stack"
    width = op.form.op[len(name) :]
    return _ARITHMETIC[name].format(a=_register(op, op.dst), b=_operand(op), n=width)


def _branch(op: Decoded) -> str:
    relation = op.form.op.removeprefix("s")
    sign = ", signed" if relation != op.form.op else ", unsigned" if relation[0] in "<>" else ""
    test = _RELATIONS[relation].format(_operand(op))
    return f"{_jump(op)} if {_register(op, op.dst)} {test}{sign}"


def _jump(op: Decoded) -> str:
    return "jump back" if op.distance <= 0 else "jump"


def _atomic(op: Decoded) -> str:
    place, value = _place(op.dst, op.offset), _register(op, op.src)
    if op.form.op == "cmpxchg":
        old = _register(op, 0)
        return f"atomically store {value} at {place} if that holds {old}; {old} gets the old value"
    action = f"{op.form.op} {value} into" if op.form.op != "mov" else f"store {value} at"
    return f"atomically {action} {place}" + (f"; {value} gets the old value" if op.writes else "")


def _load(op: Decoded) -> str:
    sign = ", sign-extended" if op.form.op else ""
    return f"load {_bytes(op)} from {_place(op.src, op.offset)}{sign}"


def _packet_load(op: Decoded) -> str:
    place = _place(op.src, op.imm) if op.form.uses_src else op.imm
    return f"load {_bytes(op)} of the packet at {place}, big-endian; exit if out of range"


def _argument(op: Decoded) -> str:
    number = 5 + abs(op.offset) // 8
    if op.writes:
        return f"set r{op.dst} to argument {number}"
    return f"pass {_operand(op)} as argument {number}"


_BY_KIND: dict[Kind, Callable[[Decoded], str]] = {
    Kind.ALU: _arithmetic,
    Kind.CONSTANT: lambda op: f"set r{op.dst} to {op.imm}",
    Kind.LOAD: _load,
    Kind.STORE: lambda op: f"store {_bytes(op)} to {_place(op.dst, op.offset)}",
    Kind.ATOMIC: _atomic,
    Kind.PACKET_LOAD: _packet_load,
    Kind.ARGUMENT: _argument,
    Kind.ARENA_CAST: lambda op: "convert a pointer to or from an arena's address space",
    Kind.JUMP: _jump,
    Kind.INDIRECT_JUMP: lambda op: f"jump to the case in r{op.dst}, which a jump table gave",
    Kind.BRANCH: _branch,
    Kind.MAY_GOTO: lambda op: "jump once the kernel's allowance for loops is spent",
    Kind.INDIRECT_CALL: lambda op: f"call what {op.reads[0]} points to",
    Kind.EXIT: lambda op: "return r0",
    Kind.UNMODELLED: lambda op: _PSEUDO_LOADS[op.src - 1],
}
