"""A form is one row of an encoding's table: it drives decoding, text, assembly and effects."""

from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from functools import reduce
from itertools import product
from operator import or_

from emu.agx.encodings.bits import field, pattern
from emu.agx.encodings.meanings import JUMP_KINDS, MEANINGS, Kind
from emu.agx.encodings.operands import UNUSUAL, Operand, Role
from emu.agx.encodings.values import ABSENT, Option, Register, Value

LONGEST = 22
_LEAVING_KINDS = JUMP_KINDS | {Kind.CALL, Kind.RETURN, Kind.END}


class Evidence(Enum):
    """Why a row is believed. docs/agx.md names the publications."""

    DECODER = "bit positions published from probing Apple's decoder"
    HARDWARE = "layout published by a project that ran it on hardware"
    SIBLING = "the other encoding's published layout, which compiler output agrees with"
    INFERRED = "worked out from compiler output and from forms like it"
    NAME_ONLY = "its purpose is published, but not all of its operands"


class Form:
    """`fixed` bits tell the form from others. `usual` bits have no known meaning, but Apple's
    compiler sets them, so the assembler does too. `hints` are bits that change no result, such as
    those for the scheduler.

    A form that `merges` may leave part of its result as it was. `space` and `writes` are for
    what its mnemonic's meaning leaves open.
    """

    def __init__(
        self,
        mnemonic: str,
        size: int,
        fixed: str,
        operands: Sequence[Operand],
        evidence: Evidence,
        *,
        usual: str = "",
        hints: str = "",
        space: str | None = None,
        writes: tuple[str, ...] = (),
        merges: bool = False,
    ) -> None:
        self.mnemonic, self.size, self.evidence = mnemonic, size, evidence
        self.fixed, self.usual = pattern(fixed), pattern(usual).value & (1 << 8 * size) - 1
        self.hints = field(hints).mask
        self.operands = sorted(operands, key=_place_in_text)
        self.sized_name = f"{mnemonic}/{size}"
        self.positional = sum(not operand.is_option for operand in operands)
        self.known, self.merges = evidence is not Evidence.NAME_ONLY, merges
        self.meaning = meaning = MEANINGS[mnemonic]
        self.kind, self.space = meaning.kind, space or meaning.space
        self.reads, self.writes = meaning.reads if self.known else (), writes + meaning.writes
        self._decoders = [(operand.readings, operand.mask) for operand in self.operands]
        self.place_of = {operand.role: n for n, operand in enumerate(self.operands)}

    def decode(self, word: int) -> "Decoded | None":
        values, explained = [], self.fixed.mask
        for readings, mask in self._decoders:
            if (reading := readings[word & mask]) is None:
                return None
            values.append(reading[0])
            explained |= reading[1]
        return Decoded(self, word, values, explained)

    def arrange(self, values: Sequence[Value]) -> list[Value] | None:
        """One value for each operand, from those that were written, if their number fits."""
        arranged, options = list(values[: self.positional]), list(values[self.positional :])
        if len(arranged) < self.positional:
            return None
        for operand in self.operands[self.positional :]:
            place = next((n for n, one in enumerate(options) if operand.encodings[one]), None)
            arranged.append(ABSENT if place is None else options.pop(place))
        return None if options else arranged

    def encode(self, values: Iterable[Value]) -> int | None:
        """The word for arranged values. Operands that share bits must agree on them."""
        pairs = zip(self.operands, values, strict=True)
        for choice in product(*[operand.encodings[value] for operand, value in pairs]):
            word, decided = self.fixed
            for bits, mask in choice:
                if (word ^ bits) & decided & mask:
                    break
                word |= bits
                decided |= mask
            else:
                return word | self.usual & ~decided
        return None


def _place_in_text(operand: Operand) -> tuple[bool, bool, bool]:
    return operand.is_option, operand.role is Role.SLOT, operand.role is Role.WAIT


class Decoded:
    """An instruction, with a value for each operand of its form."""

    __slots__ = ("_explained", "form", "values", "word")

    def __init__(
        self, form: Form, word: int, values: Sequence[Value] = (), explained: int = 0
    ) -> None:
        self.form, self.word, self.values, self._explained = form, word, values, explained

    def operands(self, role: Role) -> list[Value]:
        """Its results or its sources, say, in the order of its text and without options."""
        pairs = zip(self.form.operands[: self.form.positional], self.values, strict=False)
        return [value for operand, value in pairs if operand.role is role]

    @property
    def options(self) -> dict[str, int | str]:
        """Those that are not at their defaults."""
        return {value.name: value.setting for value in self.values if isinstance(value, Option)}

    def number(self, role: Role) -> int | None:
        place = self.form.place_of.get(role)
        return None if place is None else self.values[place].number

    def storage(self, role: Role) -> list[str]:
        return [name for value in self.operands(role) for name in value.storage]

    def unexplained(self) -> int:
        """The bits in which the word differs from what the form and its operands say."""
        if self._explained == UNUSUAL:
            return self.word ^ (self.form.encode(self.values) or 0)
        return (self.word ^ self.form.usual) & ~self._explained

    def unknown_bits(self) -> int:
        """The unexplained bits that may change its result. An immediate has no size."""
        pairs = zip(self.form.operands, self.values, strict=False)
        sizes = (operand.size_mask for operand, value in pairs if not isinstance(value, Register))
        return self.unexplained() & ~reduce(or_, sizes, self.form.hints)


# The length of the instruction at an offset, or None for a pattern that no source gives one for.
# It raises IndexError where the code ends too soon.
LengthRule = Callable[[bytes, int], int | None]

UNKNOWN = {
    size: Form("unknown", size, "", (), Evidence.NAME_ONLY) for size in range(2, LONGEST + 2, 2)
}


class Encoding:
    def __init__(self, name: str, chips: str, forms: Iterable[Form], length: LengthRule) -> None:
        self.name, self.chips, self.length = name, chips, length
        self.forms = list(forms)
        self.by_mnemonic: dict[str, list[Form]] = {"unknown": list(UNKNOWN.values())}
        groups: dict[tuple[int, int], list[Form]] = {}
        for form in sorted(self.forms, key=lambda form: form.size):
            self.by_mnemonic.setdefault(form.mnemonic, []).append(form)
            groups.setdefault((form.size, form.fixed.value & 7), []).append(form)
        leaving = {form.fixed for form in self.forms if form.kind in _LEAVING_KINDS}
        # The first bytes of the instructions that tell where routines start and end.
        self.may_leave = frozenset(
            byte for byte in range(256) for bits, mask in leaving if byte & mask == bits & 0xFF
        )
        self.groups = {key: _Group(members) for key, members in groups.items()}

    def decode(self, raw: bytes) -> Decoded:
        """One whole instruction. The first row that fits decides."""
        word = int.from_bytes(raw, "little")
        if (group := self.groups.get((len(raw), raw[0] & 7))) is not None:
            for form in group[word & group.mask]:
                if (decoded := form.decode(word)) is not None:
                    return decoded
        return Decoded(UNKNOWN[len(raw)], word)

    def encode(
        self, mnemonic: str, values: Sequence[Value], size: int | None = None
    ) -> tuple[Form, int] | None:
        """The shortest form that can say this, or the first of the given size, and its word."""
        for form in self.by_mnemonic[mnemonic]:
            if size in (None, form.size) and (arranged := form.arrange(values)) is not None:
                word = form.encode(arranged)
                if word is not None:
                    return form, word
        return None


class _Group(dict[int, list[Form]]):
    """The forms of one size and family, by the values of the bits that any of them fixes."""

    def __init__(self, forms: Sequence[Form]) -> None:
        self.rows = [(*form.fixed, form) for form in forms]
        self.mask = reduce(or_, (form.fixed.mask for form in forms))

    def __missing__(self, word: int) -> list[Form]:
        matching = [form for bits, mask, form in self.rows if word & mask == bits]
        if matching and len(self) < 1 << 16:
            self[word] = matching
        return matching
