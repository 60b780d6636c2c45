import subprocess

import needs
import pytest
from captures import pcap
from hypothesis import given
from hypothesis import strategies as st
from loading import LOADING, fixture

from emu.errors import InputError
from emu.loaders.hex.text import looks_like_hex, parse_hex

FOUR = bytes.fromhex("0adebe0f")
# Text that reads as hex, comments and column marks; repeated lines; a short last line.
AWKWARD = (
    b"ab cd ef 01 23 4" + b"# a // b |c| ;  " + bytes(64) + bytes(range(250, 256)) * 4 + b"de ad"
)


@pytest.mark.parametrize(
    "text",
    [
        "0adebe0f",
        "0ADEBE0F\n",
        "0x0adebe0f",
        "0a de be 0f",
        "0a:de:be:0f",
        "a:de:be:f",
        "0a: de: be: 0f",
        "0A-DE-BE-0F",
        "0ade.be0f",
        "0ade_be0f",
        "0xa, 0xDE, 0Xbe, 0x0f,",
        "0x0a0xde0xbe0x0f",
        "0a;de;be;0f",
        "0a\tde\N{NO-BREAK SPACE}be 0f",
        "\N{BYTE ORDER MARK}0a de\r\n\r\nbe 0f\r\n",
        r"\x0a\xde\xbe\x0f",
        r"b'\n\xde\xbe\x0f'",
        '"\\x0a\\xde" \\\n"\\xbe\\x0f"  // it\'s "done"',
        'bytes.fromhex("0ade be0f")',
        "[0x0a, 0xde, 0xbe, 0x0f]",
        "[0a, de, be, 0f]",
        "<0adebe0f>",
        "static const unsigned char pkt1[4] = {\n0x0a, 222, /* .. */\n0xbe, 15 /* }. */\n};",
        "#include <stdint.h>\nuint8_t code[] = {0x0a, 0xde, 0xbe, 0x0f};\nunsigned int size = 4;",
        "let code: [u8; 4] = [0x0a, 0xde, 0xbe, 0x0f];",
        "0a de # first\nbe // second\n; a note\n0f ; last",
        "My test packet\n0a de be 0f",
        "Frame 12\n\n0ade be0f",
        "Data:\n0a de be 0f",
        "packet: 0a de be 0f",
        "```text\n0a de be 0f\n```",
        "0000   0a de be 0f                                       ....",
        "0000  0a de be 0f",
        "Frame 1: 4 bytes\n0000  0A DE\n0002  BE 0F",
        "00000000  0a de-be 0f  ....",
        "0x401000 <main>:\t0x0a\t0xde\n0x401002 <main+2>:\t0xbe\t0x0f",
        "   0: 0ade     fadd     r0, r1\n   2: be0f     stop",
        "   0: 0ade     fadd r0, r1\n   2: be0f     dec",
    ],
)
def test_forms_of_the_same_bytes(text):
    assert parse_hex(text) == FOUR
    assert looks_like_hex(text.encode())


@pytest.mark.parametrize(
    "text", ["0000 0002\n0004 0006", "ffffffffffff 020000000001 0800", "0800 45 00\n0800 45 00"]
)
def test_data_is_not_mistaken_for_offsets(text):
    assert parse_hex(text) == bytes.fromhex(text)


def test_one_word_wrapped_in_the_middle_of_a_byte():
    digits = AWKWARD.hex()
    assert parse_hex(f"{digits[:79]}\n{digits[79:]}") == AWKWARD


@pytest.mark.parametrize(
    "command",
    [
        "xxd",
        "xxd -p",
        "xxd -i",
        "xxd -i -n code",
        "xxd -a",
        "xxd -u -g1",
        "xxd -g4 -c8",
        "xxd -d",
        "hexdump -C",
        "hexdump -Cv",
        "od -tx1",
        "od -Ax -tx1z",
        "od -An -v -tx1",
    ],
)
@pytest.mark.parametrize("data", [AWKWARD, b"ab"], ids=["awkward", "short"])
def test_dumps(command, data):
    name, *flags = command.split()
    dump = subprocess.run([needs.program(name), *flags], input=data, capture_output=True).stdout
    assert parse_hex(dump.decode()) == data


@pytest.mark.parametrize("flag", ["-xx", "-XX", "-vvXXe"])
def test_tcpdump(flag):
    frame = bytes(12) + b"\x08\x06" + AWKWARD
    command = [needs.program("tcpdump"), "-nr", "-", flag]
    dump = subprocess.run(command, input=pcap([(0, frame)]), capture_output=True).stdout
    assert parse_hex(dump.decode()) == frame


@pytest.mark.parametrize("flag", ["-d", "-dr", "-s"])
def test_objdump(flag):
    command = [needs.program("llvm-objdump-19"), flag, "-j", "xdp", LOADING / "globals.bpf.o"]
    listing = subprocess.run(command, capture_output=True, text=True).stdout
    assert parse_hex(listing) == fixture("globals.bpf.o").code[0].data


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0a de\nbe 0", "line 2: '0' has an odd number"),
        ("0adebe0", "line 1: .* odd number"),
        ("0a dg\nbe 0f", "line 1: 'dg' is not hex: it has 'g'"),
        ("deadbeeg\ncafe", "line 1: .* not hex"),
        ("dexd\ncafe", "line 1: .* not hex"),
        ("0a de\nsome words\nbe", "line 2: 'some' is not hex"),
        ("hello", "line 1: 'hello' is not hex"),
        ("0000 0a de", "could be an offset or data"),
        ("{10, 20}", "decimal or hex"),
        ("{0x0a, 0x1234}", "not one byte"),
        ("uint32_t code[] = {0x1};", "uint32_t has no single byte order"),
        ("char a[] = {0x1};\nchar b[] = {0x2};", "line 2: a second array"),
        (r'"\x0a\xd"', "malformed escape"),
        ("0000: 0a de\n0004: be 0f", "line 2: offset 0004 does not follow"),
        ("0000: 0a de\ntitle\n0000: be 0f", "line 3: a second dump"),
        ("0000: 0a de\n0002: be 0z", "line 2: .* not an offset followed by hex"),
        ("0000  0a de  be 0z", "line 1: .* not all hex"),
        ("0000000 de0a 0fbe\n0000004", "bytes swapped"),
        ("00000000: 64636261  abcd", "little-endian words"),
        ("00000000  00 00  |..|\n*\nffffffff", "line 3: .* past the limit"),
        ("00000000  00 00  |..|\n*\n", "line 2: no offset tells how far"),
    ],
)
def test_ambiguous_text_names_the_line_and_cause(text, message):
    with pytest.raises(InputError, match=message):
        parse_hex(text)


def test_what_looks_like_hex():
    assert looks_like_hex(b"0a de be 0g 11 22")
    for other in (
        b"",
        b"\xb7\0\0\0\2\0\0\0",
        b"mov r0, 1\nexit\n",
        b"r0 = 0x10\nexit\n",
        b"Some prose.",
    ):
        assert not looks_like_hex(other)


@given(
    st.binary(),
    st.sampled_from(["{:02x}", "{:02X} ", "{:#x}, ", "\\x{:02x}", "{:02x}:", "{:02x}\n"]),
)
def test_any_bytes_in_any_style(data, style):
    assert parse_hex("".join(map(style.format, data)).removesuffix(":")) == data
