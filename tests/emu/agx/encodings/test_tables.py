"""Properties that every row of both tables must have."""

import random

import pytest
import shaders
from hypothesis import given, settings
from hypothesis import strategies as st

import emu
from emu import guests
from emu.agx.encodings import stream, text
from emu.agx.encodings.meanings import MEANINGS

both = pytest.mark.parametrize("isa", stream.ENCODINGS)


def examples(encoding, form, chance):
    """Random words that the form is first to claim."""
    for attempt in range(3000):
        word = chance.getrandbits(8 * form.size)
        for _ in range(attempt % 4):  # sparse words fit more operands
            word &= chance.getrandbits(8 * form.size)
        raw = (word & ~form.fixed.mask | form.fixed.value).to_bytes(form.size, "little")
        if encoding.decode(raw).form is form:
            yield raw


@both
def test_each_row_can_be_reached_has_its_length_and_round_trips(isa):
    encoding, chance = stream.encoding_named(isa), random.Random(1)
    for form in encoding.forms:
        found = examples(encoding, form, chance)
        raws = [raw for _, raw in zip(range(6), found, strict=False)]
        assert raws, (form.mnemonic, form.size)
        for raw in raws:
            decoded = encoding.decode(raw)
            assert form.size == encoding.length(raw, 0), (form.mnemonic, raw.hex())
            usual = form.encode(decoded.values)
            assert usual >> 8 * form.size == 0, raw.hex()
            assert usual ^ decoded.word == decoded.unexplained(), raw.hex()
            assert shaders.assemble(text.spell_exactly(decoded, encoding), isa) == raw


def test_each_name_has_a_meaning_and_no_other():
    forms = [form for isa in stream.ENCODINGS for form in stream.encoding_named(isa).forms]
    assert {form.mnemonic for form in forms} | {"unknown", ".byte"} == set(MEANINGS)


@both
@pytest.mark.parametrize(
    ("line", "reads", "writes"),
    [
        ("fadd r70, r65, u200", "r65 u200", "r70"),
        ("ffma r1, r2, r3, r1", "r2 r3 r1", "r1"),
        ("imad r4..r5, r1, r2, u6..u7", "r1 r2 u6 u7", "r4 r5"),
        ("sel r0, ult, r1, 5, r2, u3", "r1 r2 u3", "r0"),
        ("cmp flag3, !flt, r1, 0.5", "r1", "flag3"),
        ("ld.dev r4..r7, u2..u3, r1, scale=16, slot=2", "u2 u3 r1", "r4 r5 r6 r7"),
        ("ld.dev r4h..r5h, r8..r9, 0, i16, slot=0", "r8 r9", "r4h r5"),
        ("st.tg r3, u4l, r1h", "r3 u4l r1h", ""),
        ("iadd r2h, r2, 1", "r2l r2h", "r2h"),
        ("get.sr r9, sr_local_y, slot=1", "sr_local_y", "r9"),
        ("mov r3, -1", "", "r3"),
        ("push !flag2, 1", "flag2 exec", "exec"),
        ("simd.iadd r1, r2", "r2", "r1"),
        ("barrier", "", ""),
    ],
)
def test_one_line_means_the_same_on_both_encodings(isa, line, reads, writes):
    ins = shaders.instructions(f"{line}\nend", isa)[0]
    assert (ins.mnemonic, ins.known) == (line.split()[0], True)
    assert (ins.reads, ins.writes) == (tuple(reads.split()), tuple(writes.split()))


@both
@settings(max_examples=150)
@given(st.binary(min_size=1, max_size=96))
def test_any_bytes_list_round_trip_and_run_or_give_an_error(isa, data):
    try:
        program = guests.frontend_for(isa).load(b"\x06\0" + data, "random", isa)
    except emu.Error as error:
        assert "M1 and M2" in str(error)
        return
    instructions = list(program.image.instructions)
    assert shaders.assemble("\n".join(ins.clean_text for ins in instructions), isa) == program.data
    rows = [row for routine in program.image.routines for row in program.raw_rows(routine)]
    assert rows == [(ins.pc, ins.raw, ins.raw_text) for ins in instructions]
    for ins in instructions:
        assert set(ins.kills) <= set(ins.writes) and ins.text and ins.raw_text and ins.comment
    assert set(program.analyses()) == {routine.name for routine in program.image.routines}
    try:
        assert emu.Session(program, max_instructions=1000).run().instructions
    except emu.Error as error:
        assert "0x" in str(error)


@pytest.mark.parametrize(
    ("line", "size"),
    [("fadd r1h, r70l, r3h", 10), ("fmul r1h, r70l, r3h", 10), ("ffma r1h, r70l, r3h, r9l", 12)],
)
def test_half_floats_can_wait_for_apple10s_last_slot(line, size):
    ins = shaders.instructions(f"{line}, wait=7\nend", "apple10")[0]
    assert (ins.size, ins.writes, ins.reads[:2]) == (size, ("r1h",), ("r70l", "r3h"))


def test_the_perspective_multiply_has_8_bytes_and_the_cube_instruction_12():
    program = shaders.program("fmul.persp u1, r2, r0, 1\ntile.acquire scope=0x600\ncube.face\nend")
    listing = [(ins.mnemonic, ins.size) for ins in program.image.instructions]
    assert listing == [("fmul.persp", 8), ("tile.acquire", 6), ("cube.face", 12), ("end", 4)]
    assert (program.image.instruction_at(0).writes, program.notes) == (("u1",), [])
