import contextlib

import pytest
import shaders
from hypothesis import given
from hypothesis import strategies as st

import emu
from emu import guests


@pytest.mark.parametrize(
    ("isa", "line", "expected"),
    [  # the bytes are those that the descriptions of the two encodings quote
        ("apple9", "end", "0e000000"),
        ("apple9", "nop", "0600"),
        ("apple9", "push true, 2", "0f05541a"),
        ("apple9", "push !flag0, 1", "0f055421"),
        ("apple9", "else true, 1", "0f040419"),
        ("apple9", "ret", "8f025400"),
        ("apple9", "barrier", "070454610900"),
        ("apple9", "back: jmp.any back", "0f005400000000000000"),
        ("apple10", "get.sr r1, sr_grid_x, slot=0", "1ca01006"),
    ],
)
def test_published_encodings(isa, line, expected):
    assert shaders.assemble(line, isa).hex() == expected


@pytest.mark.parametrize(
    "line",
    [
        "IADD R1 ,R2,  16 , WAIT = 5",
        "\ufeff\tiadd r1, r2, 0x10, wait=5 ; a comment, with {braces}\r\n\r\n",
        "start: iadd r1, r2, 016, wait=5 // another",
    ],
)
def test_spellings_give_the_same_bytes(line):
    assert shaders.assemble(line) == shaders.assemble("iadd r1, r2, 16, wait=5")


def test_the_shortest_form_is_taken_unless_a_size_is_named():
    lines = "fadd r0, r1, r2\nfadd r0, r1, r70\nfadd r0, r1, r2, sat\nfadd/8 r0, r1, r2"
    listing = shaders.instructions(lines)
    assert [ins.size for ins in listing] == [4, 6, 8, 8]
    assert (listing[3].text, listing[3].clean_text) == ("fadd r0, r1, r2", "fadd/8 r0, r1, r2")
    assert listing[0].raw_text == "fadd/4 r0, r1, r2"


def test_unexplained_bits_show_and_survive():
    assert shaders.assemble("end {m:0x10000}").hex() == "0e000100"
    assert shaders.instructions("end {m:0x10000}")[0].text == "end {m:0x10000}"


def test_a_float_constant_is_its_bits():
    assert shaders.instructions("mov r0, 1.5")[0].text == "mov r0, 0x3fc00000"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            "end\n  fad r0, r1, r2",
            "test.s:2:3: no apple9 instruction named 'fad'; did you mean 'fadd'",
        ),
        ("fadd r0, r1", "1:1: fadd takes 3 operands, not 2"),
        ("fadd r0, r128, r2", "1:10: fadd cannot take 'r128' as operand 2"),
        ("fadd r0, r1, 0.3", "1:14: fadd cannot take '0.3'"),
        ("iadd r0, r1, 256", "1:14: iadd cannot take '256'"),
        ("iadd r0, r1, r2, wait=9", "1:18: iadd cannot take 'wait=9'"),
        ("sel r0l, eq, r1, r2, r3, r4", "1:1: no one form of sel"),
        ("loop:\njmp.any lop", "2:9: no label named 'lop'; did you mean 'loop'"),
        ("a:\na: end", "2:1: a is defined twice"),
        ("fadd/5 r0, r1, r2", "fadd has no form of 5 bytes"),
        ("end {m:0x1}", "not an instruction of 4 bytes"),
        ("end {n:1}", "1:5: expected {m:0x...}"),
        (".byte 1, 256", "1:10: '256' is not a byte"),
        (".isa m5\nend", "1:6: this says apple10, but apple9 was already chosen"),
        ("; nothing", "has no instructions"),
    ],
)
def test_errors_give_line_and_column(source, message):
    with pytest.raises(emu.InputError) as caught:
        shaders.assemble(source)
    assert message in str(caught.value)


def test_the_encoding_must_be_named_somewhere():
    assemble = guests.frontend_for("agx").assemble
    assert assemble(".isa M4\nend", "a.s", "agx").hex() == "0e000000"
    with pytest.raises(emu.UsageError, match="say which encoding"):
        assemble("end", "a.s", "agx")


WORDS = "mov ld.dev jmp.any sel unknown/4 .byte .isa r0 r1h..r0 u999 a: a .+ .-3 1e999 1.e99 -1 ² "
WORDS += "wait= slot=1 {m:0x7} { , , , \\n"


@given(st.lists(st.sampled_from(WORDS.split()) | st.text(max_size=4), max_size=8))
def test_any_text_gives_bytes_or_an_error(words):
    with contextlib.suppress(emu.Error):
        assert shaders.assemble(" ".join(words).replace("\\n", "\n"), "apple10")
