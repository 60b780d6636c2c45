"""Dividing the code of a shader stage into routines."""

from collections.abc import Iterator, Sequence, Set
from itertools import pairwise
from typing import NamedTuple

from emu.agx.forms import JUMP_KINDS, Decoded, Encoding, Kind
from emu.agx.operands import Role
from emu.agx.stream import Framing, frame


class Piece(NamedTuple):
    """The code of one routine. `starts` has each instruction's pc, and then the piece's end."""

    name: str
    starts: Sequence[int]
    code: Sequence[Decoded]
    is_called: bool

    @property
    def is_function(self) -> bool:
        return self.is_called or any(one.form.kind is Kind.RETURN for one in self.code)


class Layout(NamedTuple):
    pieces: list[Piece]
    problem: str | None  # why some of the code could not be cut into instructions
    doubts: list[int]  # where published rules disagree on a length


def lay_out(code: bytes, pc: int, symbols: Sequence[tuple[str, int]], encoding: Encoding) -> Layout:
    """Routines start at symbols, at the targets of calls, and after the end of another."""
    names = {pc + offset: name for name, offset in reversed(symbols)}
    bounds = sorted({0, len(code), *(offset for _, offset in symbols)})
    framings = [frame(code[start:end], encoding, pc + start) for start, end in pairwise(bounds)]
    called = {
        start + (one.number(Role.TARGET) or 0)
        for framing in framings
        for start, one in zip(framing.starts, framing.decoded, strict=False)
        if one.form.kind is Kind.CALL
    }
    pieces = []
    for framing in framings:
        for first, end in pairwise([*_heads(framing, called), len(framing.decoded)]):
            start = framing.starts[first]
            name = names.get(start, f"sub_{start:x}")
            starts, decoded = framing.starts[first : end + 1], framing.decoded[first:end]
            pieces.append(Piece(name, starts, decoded, start in called))
    if not symbols:
        _name_programs(pieces)
    problem = next((framing.problem for framing in framings if framing.problem), None)
    return Layout(pieces, problem, [at for framing in framings for at in framing.doubts])


def _heads(framing: Framing, called: Set[int]) -> Iterator[int]:
    yield 0
    reach, has_ended = 0, False  # the furthest that a jump has gone
    for index, (pc, one) in enumerate(zip(framing.starts, framing.decoded, strict=False)):
        kind = one.form.kind
        is_code = kind is not Kind.DATA and one.form.mnemonic != "nop"
        if index and (pc in called or (has_ended and is_code and pc > reach)):
            yield index
        if is_code or pc in called:
            has_ended = kind in (Kind.END, Kind.RETURN)
        if kind in JUMP_KINDS:
            reach = max(reach, pc + (one.number(Role.TARGET) or 0))


def _name_programs(pieces: list[Piece]) -> None:
    """Apple's compiler puts the constant program first and main last."""
    programs = [n for n, piece in enumerate(pieces) if not piece.is_function] or [0]
    pieces[programs[-1]] = pieces[programs[-1]]._replace(name="main")
    if len(programs) == 2:
        pieces[programs[0]] = pieces[programs[0]]._replace(name="constant_program")
