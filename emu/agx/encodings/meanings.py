"""What each mnemonic means, on both encodings. `emu.agx.semantics` has what it computes."""

from enum import IntEnum, auto
from typing import NamedTuple


class Kind(IntEnum):
    COMPUTE = auto()
    SELECT = auto()
    LOAD = auto()
    STORE = auto()
    ATOMIC = auto()
    BARRIER = auto()
    PUSH = auto()
    ELSE = auto()
    WHILE = auto()  # retires lanes from a loop
    POP = auto()
    JUMP_ANY = auto()
    JUMP_NONE = auto()
    CALL = auto()
    RETURN = auto()
    END = auto()
    DATA = auto()


MASK_KINDS = frozenset({Kind.PUSH, Kind.ELSE, Kind.WHILE, Kind.POP})
JUMP_KINDS = frozenset({Kind.JUMP_ANY, Kind.JUMP_NONE})
# Stands for the uniforms that the routine writes, where a texture instruction finds its operands.
STAGED = ("staged",)
# The file that holds binding words and, on apple9, a device atomic's result.
STATE = ("state",)
_MASK = ("exec",)


class Meaning(NamedTuple):
    """`reads` and `writes` are what no operand names."""

    summary: str
    kind: Kind = Kind.COMPUTE
    space: str | None = None
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()


_REDUCTIONS = {
    "and": "and",
    "or": "or",
    "xor": "xor",
    "iadd": "sum",
    "fadd": "float sum",
    "fmul": "float product",
    "fmin": "float minimum",
    "fmax": "float maximum",
    "smin": "signed minimum",
    "smax": "signed maximum",
    "umin": "unsigned minimum",
    "umax": "unsigned maximum",
}
_SHUFFLES = {"": "a given", ".xor": "the xor-ed", ".up": "a lower", ".down": "a higher"}
_GROUPS = {"simd": "SIMD group", "quad": "quad"}
_SPACES = {
    "dev": ("device", "device memory"),
    "tg": ("threadgroup", "threadgroup memory"),
    "stack": ("stack", "the thread's stack"),
    "tile": ("tile", "the tile"),
    "ray": ("ray", "ray-tracing state"),
}

# Those whose results follow from their operands alone.
_COMPUTED = {
    "mov": "move",
    "get.sr": "read a special register",
    "fadd": "a + b, in floats",
    "fmul": "a * b, in floats",
    "fmul.persp": "a * b, to correct a varying for perspective",
    "ffma": "a * b + c, in floats",
    "fmin": "float minimum",
    "fmax": "float maximum",
    "fmin.b": "a < b ? a : b, in floats",
    "fmax.b": "a > b ? a : b, in floats",
    "rint": "round to nearest",
    "floor": "round down",
    "ceil": "round up",
    "trunc": "round towards zero",
    "rcp": "1 / a",
    "rsqrt": "1 / sqrt(a)",
    "rsqrt.step": "the factor that gives sqrt(a) when multiplied by a",
    "sinc": "the factor that gives a sine when multiplied by a",
    "log2": "logarithm to base 2",
    "exp2": "2 to the power a",
    "cvt.f2i": "float to integer",
    "cvt.i2f": "integer to float",
    "pack": "pack floats into a pixel format",
    "unpack": "unpack floats from a pixel format",
    "iadd": "a + b",
    "isub": "a - b",
    "imul": "a * b",
    "imad": "a * b + c",
    "imsub": "a * b - c",
    "smin": "signed minimum",
    "smax": "signed maximum",
    "umin": "unsigned minimum",
    "umax": "unsigned maximum",
    "and": "a & b",
    "or": "a | b",
    "xor": "a ^ b",
    "not": "~a",
    "nand": "~(a & b)",
    "nor": "~(a | b)",
    "xnor": "~(a ^ b)",
    "andn": "a & ~b",
    "andn.a": "~a & b",
    "orn": "a | ~b",
    "orn.a": "~a | b",
    "shl": "a << b",
    "shr": "a >> b",
    "asr": "a >> b, keeping the sign",
    "shl.hi": "the bits that a << b shifts out, merged into c",
    "shr.hi": "the bits that a >> b shifts out, merged into c",
    "asr.hi": "the bits that a signed a >> b shifts out",
    "bfi": "insert a into c at bit b",
    "bfx": "extract from a at bit b, into c",
    "funnel": "shift a and c right as one, by b",
    "bitrev": "reverse the bits",
    "popcount": "count the set bits",
    "msb": "find the highest set bit",
    "in.range": "test four indices against a range",
    "cmp": "compare into a flag",
    "tex.layer": "stage a texture's layer",
    "cube.face": "a step in choosing the face of a cube map",
    "iter": "interpolate a varying",
    "deriv": "difference between neighbouring pixels",
    "simd.mma": "multiply 8x8 matrices and add",
    "simd.rotate.up": "rotate values towards higher lanes",
    "simd.rotate.down": "rotate values towards lower lanes",
    "tensor.mul": "multiply matrices on the neural accelerator",
    "tensor.mac": "multiply matrices and add, on the neural accelerator",
    **{f"{name}.ballot": f"the lanes of the {group} that pass" for name, group in _GROUPS.items()},
    **{
        f"{name}.{operation}": f"{what} across the {group}"
        for name, group in _GROUPS.items()
        for operation, what in _REDUCTIONS.items()
    },
    **{
        f"{name}.shuffle{way}": f"read from {which} lane of the {group}"
        for name, group in _GROUPS.items()
        for way, which in _SHUFFLES.items()
    },
}

MEANINGS = {
    **{name: Meaning(summary) for name, summary in _COMPUTED.items()},
    "sel": Meaning("compare a with b, and select", Kind.SELECT),
    "get.state": Meaning("fetch a binding word or an atomic's result", reads=STATE),
    **{f"ld.{n}": Meaning(f"load from {what}", Kind.LOAD, s) for n, (s, what) in _SPACES.items()},
    **{f"st.{n}": Meaning(f"store to {what}", Kind.STORE, s) for n, (s, what) in _SPACES.items()},
    "atom": Meaning("atomic read, modify and write", Kind.ATOMIC),
    "tex": Meaning(
        "sample or read a texture at the staged coordinates", Kind.LOAD, "texture", STAGED
    ),
    "st.tex": Meaning("write the staged texel", Kind.STORE, "texture", STAGED),
    "st.vary": Meaning("export a vertex's output", Kind.STORE, "varying"),
    "sample.mask": Meaning("submit the staged sample mask", reads=STAGED),
    "barrier": Meaning("wait for the threadgroup", Kind.BARRIER),
    "fence": Meaning("order memory accesses", Kind.BARRIER),
    "tile.acquire": Meaning("wait for access to the tile", Kind.BARRIER),
    "tile.release": Meaning("give up access to the tile", Kind.BARRIER),
    "wait": Meaning("wait for loads"),
    "push": Meaning("if: narrow the mask to the lanes that pass", Kind.PUSH, None, _MASK, _MASK),
    "else": Meaning("switch to the other lanes", Kind.ELSE, None, _MASK, _MASK),
    "while": Meaning("retire the lanes that fail from the loop", Kind.WHILE, None, _MASK, _MASK),
    "break": Meaning("retire the active lanes from the loop", Kind.WHILE, None, _MASK, _MASK),
    "pop": Meaning("widen the mask again", Kind.POP, None, _MASK, _MASK),
    "jmp.any": Meaning("jump if any lane is active", Kind.JUMP_ANY, reads=_MASK),
    "jmp.none": Meaning("jump if no lane is active", Kind.JUMP_NONE, reads=_MASK),
    "call": Meaning("call", Kind.CALL),
    "ret": Meaning("return", Kind.RETURN),
    "end": Meaning("end the shader", Kind.END),
    "nop": Meaning("padding"),
    "unknown": Meaning("an instruction of which only the length is known"),
    ".byte": Meaning("not code", Kind.DATA),
}
