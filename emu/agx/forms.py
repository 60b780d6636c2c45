"""A form is one row of an encoding's table: it drives decoding, text, assembly and effects."""

from collections.abc import Callable, Iterable, Sequence
from enum import Enum, IntEnum, auto
from functools import reduce
from itertools import product
from operator import or_
from typing import NamedTuple

from emu.agx.bits import pattern
from emu.agx.operands import Operand, Role, Value

LONGEST = 22


class Evidence(Enum):
    """Why a row is believed. docs/agx.md names the publications."""

    DECODER = "bit positions published from probing Apple's decoder"
    HARDWARE = "layout published by a project that ran it on hardware"
    SIBLING = "the other encoding's published layout, which compiler output agrees with"
    INFERRED = "worked out from compiler output and from forms like it"
    NAME_ONLY = "its purpose is published, but not its operands"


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
_LEAVING_KINDS = JUMP_KINDS | {Kind.CALL, Kind.RETURN, Kind.END}


class Form:
    """`fixed` bits tell the form from others. `usual` bits have no known meaning, but Apple's
    compiler sets them, so the assembler does too.

    A form that `merges` may leave part of its result as it was.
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
        kind: Kind = Kind.COMPUTE,
        space: str | None = None,
        reads: tuple[str, ...] = (),
        writes: tuple[str, ...] = (),
        merges: bool = False,
    ) -> None:
        self.mnemonic, self.size, self.evidence = mnemonic, size, evidence
        self.fixed, self.usual = pattern(fixed), pattern(usual).value & (1 << 8 * size) - 1
        self.operands = sorted(operands, key=_place_in_text)
        self.sized_name = f"{mnemonic}/{size}"
        self.positional = sum(not operand.is_option for operand in operands)
        self.kind, self.space, self.merges = kind, space, merges
        self.reads = reads + (("exec",) if kind in MASK_KINDS | JUMP_KINDS else ())
        self.writes = writes + (("exec",) if kind in MASK_KINDS else ())
        self.known = evidence is not Evidence.NAME_ONLY
        self._decoders = [(operand.values, operand.mask) for operand in self.operands]
        self.place_of = {operand.role: n for n, operand in enumerate(self.operands)}

    def decode(self, word: int) -> list[Value] | None:
        values = []
        for known, mask in self._decoders:
            if (value := known[word & mask]) is None:
                return None
            values.append(value)
        return values

    def arrange(self, texts: Sequence[str]) -> list[str] | None:
        """One text for each operand, from those that were written, if their number fits."""
        arranged, options = list(texts[: self.positional]), list(texts[self.positional :])
        if len(arranged) < self.positional:
            return None
        for operand in self.operands[self.positional :]:
            text = next((text for text in options if operand.encodings[text]), "")
            arranged.append(text)
            if text:
                options.remove(text)
        return None if options else arranged

    def unexplained(self, word: int, values: Sequence[Value]) -> int:
        """The bits in which a word differs from what the form and its operands say."""
        explained = self.fixed.mask
        for value in values:
            explained |= value.explains
        if explained >= 0:
            return (word ^ self.usual) & ~explained
        return word ^ (self.encode([value.text for value in values]) or 0)

    def encode(self, texts: Iterable[str]) -> int | None:
        """The word for arranged texts. Operands that share bits must agree on them."""
        pairs = zip(self.operands, texts, strict=True)
        for choice in product(*[operand.encodings[text] for operand, text in pairs]):
            word, decided = self.fixed
            for value, mask in choice:
                if (word ^ value) & decided & mask:
                    break
                word |= value
                decided |= mask
            else:
                return word | self.usual & ~decided
        return None


def _place_in_text(operand: Operand) -> tuple[bool, bool, bool]:
    return operand.is_option, operand.role is Role.SLOT, operand.role is Role.WAIT


class Decoded(NamedTuple):
    form: Form
    word: int
    values: Sequence[Value]

    def number(self, role: Role) -> int | None:
        place = self.form.place_of.get(role)
        return None if place is None else self.values[place].number

    def storage(self, role: Role) -> list[str]:
        pairs = zip(self.form.operands, self.values, strict=True)
        return [name for operand, value in pairs if operand.role is role for name in value.storage]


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
        return Decoded(*self.match(raw))

    def match(self, raw: bytes) -> tuple[Form, int, Sequence[Value]]:
        """The parts of `Decoded` for one whole instruction. The first row that fits decides."""
        word = int.from_bytes(raw, "little")
        if (group := self.groups.get((len(raw), raw[0] & 7))) is not None:
            for form in group[word & group.mask]:
                if (values := form.decode(word)) is not None:
                    return form, word, values
        return UNKNOWN[len(raw)], word, ()

    def encode(
        self, mnemonic: str, texts: Sequence[str], size: int | None = None
    ) -> tuple[Form, int] | None:
        """The shortest form that can say this, or the first of the given size, and its word."""
        for form in self.by_mnemonic[mnemonic]:
            if size in (None, form.size) and (arranged := form.arrange(texts)) is not None:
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
