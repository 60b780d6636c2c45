"""Dividing the code of a shader stage into routines."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from emu.agx.encodings.forms import Decoded, Encoding
from emu.agx.encodings.meanings import JUMP_KINDS, Kind
from emu.agx.encodings.operands import Role
from emu.agx.encodings.stream import Framing


class Piece(NamedTuple):
    """The code of one routine: some of a framing's instructions."""

    name: str
    framing: Framing
    indices: range
    is_called: bool
    returns: bool

    @property
    def is_function(self) -> bool:
        return self.is_called or self.returns


class Layout(NamedTuple):
    pieces: list[Piece]
    problem: str | None  # why some of the code could not be cut into instructions


def lay_out(code: bytes, pc: int, symbols: Sequence[tuple[str, int]], encoding: Encoding) -> Layout:
    """Routines start at symbols, at the targets of calls, and after the end of another."""
    names = {pc + offset: name for name, offset in reversed(symbols)}
    bounds = sorted({0, len(code), *(offset for _, offset in symbols)})
    framings = [Framing(code[start:end], encoding, pc + start) for start, end in pairwise(bounds)]
    controls = [_control_flow(framing) for framing in framings]
    called = {
        _target(framing, index, one)
        for framing, control in zip(framings, controls, strict=True)
        for index, one in control.items()
        if one.form.kind is Kind.CALL
    }
    pieces = []
    for framing, control in zip(framings, controls, strict=True):
        returns = {index for index, one in control.items() if one.form.kind is Kind.RETURN}
        heads = {0, *_callees(framing, called), *_after_ends(framing, control), len(framing.raws)}
        for first, end in pairwise(sorted(heads)):
            start, indices = framing.starts[first], range(first, end)
            name = names.get(start, f"sub_{start:x}")
            pieces.append(
                Piece(name, framing, indices, start in called, not returns.isdisjoint(indices))
            )
    if not symbols:
        _name_programs(pieces)
    problem = next((framing.problem for framing in framings if framing.problem), None)
    return Layout(pieces, problem)


def _control_flow(framing: Framing) -> dict[int, Decoded]:
    """By index: every jump, call, return and end, among a few other instructions."""
    may_leave = framing.encoding.may_leave
    return {n: framing.decode(n) for n, raw in enumerate(framing.raws) if raw[0] in may_leave}


def _target(framing: Framing, index: int, one: Decoded) -> int:
    return framing.starts[index] + (one.number(Role.TARGET) or 0)


def _callees(framing: Framing, called: set[int]) -> Iterator[int]:
    return (bisect_left(framing.starts, pc) for pc in called.intersection(framing.starts))


def _after_ends(framing: Framing, control: Mapping[int, Decoded]) -> Iterator[int]:
    """The first code after each end or return, unless an earlier jump goes that far."""
    reach = 0
    for index, one in control.items():
        if one.form.kind in JUMP_KINDS:
            reach = max(reach, _target(framing, index, one))
        elif one.form.kind in (Kind.END, Kind.RETURN):
            for following in range(index + 1, len(framing.raws)):
                form = framing.decode(following).form
                if form.mnemonic != "nop":
                    if form.kind is not Kind.DATA and framing.starts[following] > reach:
                        yield following
                    break


def _name_programs(pieces: list[Piece]) -> None:
    """Apple's compiler puts the constant program first and main last."""
    programs = [n for n, piece in enumerate(pieces) if not piece.is_function] or [0]
    pieces[programs[-1]] = pieces[programs[-1]]._replace(name="main")
    if len(programs) == 2:
        pieces[programs[0]] = pieces[programs[0]]._replace(name="constant_program")
