"""An instruction's operands as lanes, and the table of what each mnemonic computes."""

from collections.abc import Callable, Sequence
from functools import cached_property

from emu.agx.encodings.forms import Decoded
from emu.agx.encodings.operands import Role
from emu.agx.encodings.values import Flag, Integer, Real, Register, Value
from emu.agx.lanes import state as at
from emu.agx.lanes.emitter import (
    F32,
    I32,
    I64,
    U32,
    U64,
    Emitter,
    LaneFault,
    Lanes,
    Scalar,
    unknown,
)
from emu.agx.semantics import formats
from emu.agx.semantics.formats import BFLOAT, HALF, SINGLE, Format
from emu.errors import Fault

COMPUTES: dict[str, Callable[["Operands"], None]] = {}
_Meaning = Callable[["Operands"], None]

# What a result can rest on, beside a published meaning.
INFERRED, ESTIMATE, ORDER = "inferred", "estimates", "unordered"


def computes(*mnemonics: str) -> Callable[[_Meaning], _Meaning]:
    def register(meaning: _Meaning) -> _Meaning:
        COMPUTES.update(dict.fromkeys(mnemonics, meaning))
        return meaning

    return register


class Parts:
    """What is the same each time that an instruction runs."""

    def __init__(self, decoded: Decoded) -> None:
        self.decoded, self.form, self.options = decoded, decoded.form, decoded.options
        self.sources, self.results = decoded.operands(Role.SOURCE), decoded.operands(Role.RESULT)
        self.unknown_bits = decoded.unknown_bits()


def marks(value: Value) -> tuple[str, ...]:
    return value.marks if isinstance(value, Register) else ()


def halves(value: Value) -> int:
    """An immediate counts as 32 bits."""
    return value.count if isinstance(value, Register) else 2


def format_of(value: Value) -> Format:
    if "bf" not in marks(value):
        return HALF if halves(value) == 1 else SINGLE
    if halves(value) != 1:
        raise unknown(f"the meaning of {value.text}, a bfloat of 32 bits,")
    return BFLOAT


class Registers:
    """Reads and writes the active lanes."""

    def __init__(self, emit: Emitter) -> None:
        self.emit, self.mask = emit, emit.cell(at.MASK)

    @cached_property
    def active(self) -> Lanes:
        return self.emit.truths(self.mask)

    def require(self, truths: Lanes, fault: Fault) -> None:
        self.emit.require(truths, self.mask, fault)

    def uniform(self, value: Register) -> Scalar:
        if not self.emit.state.given.issuperset(range(value.first, value.first + value.count)):
            raise _not_given(Register("u", value.first, value.count))
        word = self.emit.shared(at.UNIFORM + (value.first >> 1))
        if value.count == 4:
            return word | self.emit.shared(at.UNIFORM + (value.first >> 1) + 1) << 32
        return word if value.count == 2 else word >> 16 * (value.first & 1) & 0xFFFF

    def bits(self, value: Value) -> Lanes:
        """As they are, in 32 bits or, for a pair, 64."""
        emit = self.emit
        if isinstance(value, Integer):
            return emit.lanes(value.number, U32)
        if isinstance(value, Flag):
            return emit.truths(emit.cell(at.FLAG + value.number)).astype(U32)
        if not isinstance(value, Register):
            return emit.row(at.STATE)
        if value.file == "u":
            return emit.lanes(self.uniform(value), U64 if value.count == 4 else U32)
        word = emit.row(at.REGISTER + (value.first >> 1))
        if value.count == 4:
            return (
                word.astype(U64) | emit.row(at.REGISTER + (value.first >> 1) + 1).astype(U64) << 32
            )
        if value.count == 2:
            return word
        return word >> 16 if value.first & 1 else word & 0xFFFF

    def integer(self, value: Value, signed: bool = False) -> Lanes:
        """Of 32 bits. A half keeps its sign if it is `signed` or has the mark."""
        bits = self.bits(value)
        if halves(value) == 1 and (signed or "sx" in marks(value)):
            return ((bits << 16).view(I32) >> 16).view(U32)
        return bits

    def wide(self, value: Value) -> Lanes:
        """The same, of 64 bits."""
        bits = self.integer(value)
        if halves(value) < 4 and "sx" in marks(value):
            return bits.view(I32).astype(I64).view(U64)
        return bits.astype(U64)

    def signed_bits(self, value: Value) -> Lanes:
        """A float's bits, with `abs` and `neg` applied."""
        bits, sign = self.bits(value), format_of(value).sign
        if "abs" in marks(value):
            bits = bits & sign - 1
        return bits ^ sign if "neg" in marks(value) else bits

    def real(self, value: Value) -> Lanes:
        if isinstance(value, Real):
            return self.emit.lanes(value.real, F32)
        bits, kind = self.signed_bits(value), format_of(value)
        self._refuse_denormal(bits, kind)
        return formats.decode(self.emit, bits, kind)

    def _refuse_denormal(self, bits: Lanes, kind: Format) -> None:
        if kind is BFLOAT:
            is_normal = (bits & kind.sign - 1) - 1 >= (1 << kind.fraction) - 1
            self.require(is_normal, unknown("whether a bfloat's denormals survive"))

    def write(self, value: Value, bits: Lanes) -> None:
        """What does not fit is lost."""
        if isinstance(value, Flag):
            cell, passing = at.FLAG + value.number, self.emit.ballot(bits != 0)
            kept = self.emit.cell(cell) & (self.mask ^ at.ALL_LANES)
            self.emit.set_cell(cell, kept | passing & self.mask)
        elif not isinstance(value, Register):
            self.write_row(at.STATE, bits)
        elif value.file == "u":
            self._write_uniform(value, bits)
        elif value.count == 1:
            row, shift = at.REGISTER + (value.first >> 1), 16 * (value.first & 1)
            other = self.emit.row(row) & 0xFFFF0000 >> shift
            self.write_row(row, other | (bits.astype(U32) & 0xFFFF) << shift)
        else:
            self.write_row(at.REGISTER + (value.first >> 1), bits.astype(U32))
            if value.count == 4:
                self.write_row(at.REGISTER + (value.first >> 1) + 1, (bits >> 32).astype(U32))

    def write_row(self, row: int, values: Lanes) -> None:
        self.emit.set_row(row, self.emit.where(self.active, values, self.emit.row(row)))

    def _write_uniform(self, value: Register, bits: Lanes) -> None:
        fault = unknown("what a uniform holds when lanes write different values to it")
        if not self.emit.interprets:
            raise fault
        first = bits[next(self.emit.each_lane(self.mask))]
        self.require(bits == first, fault)
        self.emit.state.set_uniform(value.first, value.count, int(first))

    def encoded(self, value: Value, real: Lanes) -> Lanes:
        bits = formats.encode(self.emit, real, format_of(value))
        self._refuse_denormal(bits, format_of(value))
        return bits


class Operands(Registers):
    """A meaning reads and requires all that it needs before it writes anything."""

    def __init__(self, emit: Emitter, parts: Parts) -> None:
        super().__init__(emit)
        self.parts, self.mnemonic = parts, parts.form.mnemonic
        self.sources, self.options = parts.sources, parts.options
        self.rests_on: list[str] = []

    @property
    def result(self) -> Value:
        return self.parts.results[0]

    def number(self, option: str, default: int = 0) -> int:
        return int(self.options.get(option, default))

    def give(self, bits: Lanes) -> None:
        self.write(self.result, bits)

    def give_real(self, real: Lanes) -> None:
        if "sat" in self.options:
            real = formats.clamped(self.emit, real, 0.0, 1.0)
        self.give(self.encoded(self.result, real))


def split(value: Value, size: int) -> Sequence[Register]:
    """A tuple's elements, of so many halves each."""
    assert isinstance(value, Register)
    starts = range(value.first, value.first + value.count, size)
    return [Register(value.file, first, size) for first in starts]


def _not_given(value: Register) -> Fault:
    hint = f"give it with --uniform {value.text}=VALUE, or uniforms={{{value.text!r}: VALUE}}"
    if value.count == 4 and not value.first % 4:
        slot = value.first // 4
        hint = f"for a buffer, give --buffer {slot}=FILE or buffers={{{slot}: DATA}}; else {hint}"
    elif value.count == 1:
        hint += "; the base of threadgroup memory can be 0"
    return LaneFault(f"uniform {value.text} was not given", kind="uniform", hint=hint)
