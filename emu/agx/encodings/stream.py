"""Cutting a stream of bytes into instructions, and telling which encoding it is in."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise, takewhile

from emu.agx.encodings import text
from emu.agx.encodings.forms import LONGEST, Decoded, Encoding, Evidence, Form, LengthRule
from emu.agx.encodings.meanings import Kind
from emu.errors import InputError, UsageError

ENCODINGS = ("apple9", "apple10")
_CHIPS = {
    **dict.fromkeys(("m3", "m4", "a17pro", "a18", "a18pro"), "apple9"),
    **dict.fromkeys(("m5", "a19", "a19pro"), "apple10"),
}
_DATA_BYTES = 16
_DATA = {n: Form(".byte", n, "", (), Evidence.NAME_ONLY) for n in range(1, _DATA_BYTES + 1)}

_TEXTS_REMEMBERED = 1 << 18
_SAMPLE_BYTES = 1 << 12
_TELLING_BITS = 12  # so many unexplained bits make an instruction no evidence at all
_TELLING_BYTES, _END = 256, b"\x0e\0\0\0"
_PLAUSIBLE_SHARE = 0.35
_CLEAR_LEAD = 0.1
_OLDER_ENDING = re.compile(rb"\x88\x00(?:\x08\x00)*\Z")  # stop, then traps


class Framing:
    """Code cut into instructions, and then into data from where they stop.

    Cutting is quick, so instructions are decoded only when they are asked for.
    """

    def __init__(self, code: bytes, encoding: Encoding, pc: int = 0) -> None:
        starts, stopped = cut(code, encoding.length)
        self.encoding, last = encoding, starts[-1]
        self.problem = stopped and f"{stopped} at {pc + last:#x} ({code[last : last + 8].hex(' ')})"
        self._instructions = len(starts) - 1
        starts += (min(at + _DATA_BYTES, len(code)) for at in range(last, len(code), _DATA_BYTES))
        self.raws = [code[start:end] for start, end in pairwise(starts)]
        self.starts = [pc + start for start in starts] if pc else starts  # with the code's end

    def decode(self, index: int) -> Decoded:
        raw = self.raws[index]
        if index < self._instructions:
            return self.encoding.decode(raw)
        return Decoded(_DATA[len(raw)], int.from_bytes(raw, "little"))

    def raw_rows(self, indices: range) -> Iterator[tuple[int, bytes, str]]:
        """The raw listing, which keeps nothing decoded."""
        decode, raws = self.encoding.decode, self.raws
        spell = lru_cache(_TEXTS_REMEMBERED)(lambda raw: text.spell(decode(raw), True))
        for n in indices:
            line = spell(raws[n]) if n < self._instructions else text.spell(self.decode(n))
            yield self.starts[n], raws[n], line


def encoding_named(name: str) -> Encoding:
    """A table is built only when it is needed."""
    if name == "apple9":
        from emu.agx.encodings.apple9 import ENCODING
    else:
        from emu.agx.encodings.apple10 import ENCODING
    return ENCODING


def encoding_for(isa: str | None) -> str | None:
    """The encoding that an `--isa` name stands for; None if it leaves that to the bytes."""
    if isa in ("m1", "m2"):
        raise UsageError(older_refusal(f"{isa.upper()} code"))
    return isa if isa in ENCODINGS else _CHIPS.get(isa or "")


def older_refusal(what: str) -> str:
    return f"{what} uses the encoding of M1 and M2, which emu does not read; it reads M3 to M5"


def cut(code: bytes, length: LengthRule) -> tuple[list[int], str | None]:
    """Zeros after the last instruction, as in a dump of a whole buffer, are not code."""
    starts, at, end = [0], 0, len(code.rstrip(b"\0"))
    with suppress(IndexError):
        while at < end:
            if (size := length(code, at)) is None:
                return starts, "no length is known for the instruction"
            if (at := at + size) > len(code):
                break
            starts.append(at)
    return starts, "the code ends inside the instruction" if starts[-1] < end else None


def _score(code: bytes, encoding: Encoding) -> float:
    """The share of its beginning that the table explains; a third of that if it ends badly."""
    sample = code[:_SAMPLE_BYTES]
    starts, _ = cut(sample, encoding.length)
    instructions = [encoding.decode(sample[start:end]) for start, end in pairwise(starts)]
    explained = sum(
        one.form.size * max(0, 1 - one.unexplained().bit_count() / _TELLING_BITS)
        for one in instructions
        if one.form.known or one.values
    )
    share = explained / max(len(sample.rstrip(b"\0")), starts[-1], 1)
    kinds = (one.form.kind for one in reversed(instructions) if one.form.mnemonic != "nop")
    ends_well = next(kinds, None) in (Kind.END, Kind.RETURN)
    return share if ends_well or starts[-1] > _SAMPLE_BYTES - LONGEST else share / 3


def is_plausible(code: bytes) -> bool:
    return _ends_as_older(code) or _scores(code)[-1][0] >= _PLAUSIBLE_SHARE


def stops_framing(code: bytes) -> bool:
    """Whether it starts or ends as a shader does, though neither table explains all of it."""
    return bool(_telling_start(code)) or (code.endswith(_END) and len(code) % 2 == 0)


def _telling_start(code: bytes) -> str | None:
    """The encoding in which it starts with instructions that chance does not give."""
    for name in ENCODINGS:
        encoding, sample = encoding_named(name), code[:_TELLING_BYTES]
        starts, _ = cut(sample, encoding.length)
        found = (encoding.decode(sample[start:end]) for start, end in pairwise(starts))
        clean = takewhile(lambda one: one.form.known and not one.unknown_bits(), found)
        if any(one.word & 7 == 7 and one.form.size >= 10 for one in clean):
            return name
    return None


def _scores(code: bytes) -> list[tuple[float, str]]:
    return sorted((_score(code, encoding_named(name)), name) for name in ENCODINGS)


def _ends_as_older(code: bytes) -> bool:
    last = len(code.rstrip(b"\0")) + 1
    return last % 2 == 0 and bool(_OLDER_ENDING.search(code, max(last - 256, 0), last))


def refuse_older(code: bytes, name: str) -> None:
    """Code for M1 and M2 shows only in how it ends."""
    if _ends_as_older(code) and _scores(code)[-1][0] < _PLAUSIBLE_SHARE:
        raise InputError(f"{name}: {older_refusal('by its ending, this code')}")


def best_fit(code: bytes) -> str | None:
    (worse, _), (better, choice) = _scores(code)
    return choice if better - worse >= _CLEAR_LEAD else None


def detect(code: bytes, name: str) -> Encoding:
    """The encoding that fits clearly better."""
    refuse_older(code, name)
    if (choice := best_fit(code) or _telling_start(code)) is None:
        problems = {one: Framing(code, encoding_named(one)).problem for one in ENCODINGS}
        stops = "".join(
            f". As {one} it stops framing: {why}" for one, why in problems.items() if why
        )
        raise UsageError(
            f"{name}: cannot tell the encoding from these bytes; give --isa apple9 "
            f"(M3, M4, A17 Pro, A18) or --isa apple10 (M5){stops}"
        )
    return encoding_named(choice)
