"""Any bytes give a description or an InputError."""

import gzip
import io
import subprocess
import sys
from contextlib import suppress

from captures import interface, packet, pcap, section
from hypothesis import given, settings
from hypothesis import strategies as st
from loading import LOADING, fixture, instruction

from emu.errors import InputError
from emu.loaders.bpf.reader import read_object
from emu.loaders.btf.reader import read_btf
from emu.loaders.btf.values import decode, encode
from emu.loaders.capture.pcap import read_capture
from emu.loaders.core import relocations as core
from emu.loaders.elf.reader import Elf
from emu.loaders.hex.text import looks_like_hex, parse_hex

OBJECTS = [
    "linked.o",
    "maps.bpf.o",
    "legacy.bpf.o",
    "externs.bpf.o",
    "core.bpf.o",
    "compilers/gcc-g.o",
]
CAPTURES = [
    pcap([(0, bytes(20))] * 3),
    pcap([(0, bytes(20))] * 3, 113, ">"),
    gzip.compress(pcap([(0, bytes(20))] * 3), mtime=0),
    section() + interface(276, resolution=9, offset=1) + packet(0, 1, bytes(21)) * 2,
]
HEX_PIECES = [
    *"0a1fxgR \t\n:,;#*|{}[]=\"'\\<>-",
    "0000",
    "0010",
    "0x",
    "\\x",
    "  ",
    "/*",
    "...",
    "de ad",
]


def types_of(name):
    return bytes(Elf((LOADING / name).read_bytes()).section_named(".BTF").data)


@st.composite
def damaged(draw, originals):
    data = bytearray(draw(st.sampled_from(originals)))
    random = draw(st.randoms(use_true_random=True))
    for _ in range(random.choice([1, 2, 4, 16])):
        at = random.randrange(len(data))
        data[at] = random.choice(
            [0, 1, 255, random.randrange(32), data[at] ^ 1 << random.randrange(8)]
        )
    return bytes(data if random.random() < 0.95 else data[: random.randrange(len(data))])


@settings(max_examples=500)
@given(damaged([(LOADING / name).read_bytes() for name in OBJECTS]))
def test_objects(data):
    with suppress(InputError):
        description = read_object(data)
        functions, pc = description.functions, 0
        for function in functions:
            assert function.pc == pc and function.size > 0 and function.size % 8 == 0
            pc += function.size
        assert pc == sum(len(each.data) for each in description.code)
        assert len({each.name for each in functions}) == len(functions)
        assert all(0 <= each < pc for each in description.references)
        for target in (None, fixture("core_target.bpf.o").btf):
            core.resolve(description.core_relocations, description.btf, target)


@settings(max_examples=200)
@given(damaged([types_of("values.bpf.o"), types_of("core_target.bpf.o")]))
def test_types(data):
    with suppress(InputError):
        btf, ours = read_btf(data), fixture("core.bpf.o")
        for type_id in range(len(btf)):
            with suppress(InputError):
                assert btf.type_name(type_id)
                if btf.size_of(type_id) < 4096:
                    encode(btf, type_id, decode(btf, type_id, b"\x81" * btf.size_of(type_id)))
        for pc, patch in core.resolve(ours.core_relocations, ours.btf, btf).items():
            with suppress(core.Unresolved):
                assert len(core.apply_patch(instruction(ours, pc), patch)) == 16


@settings(max_examples=300)
@given(damaged(CAPTURES))
def test_captures(data):
    batches = []
    with suppress(InputError):
        batches += read_capture(io.BytesIO(data))
    assert all(batch.checked().packets for batch in batches)


@settings(max_examples=300)
@given(st.lists(st.sampled_from(HEX_PIECES)).map("".join) | st.text())
def test_hex(text):
    is_hex = looks_like_hex(text.encode())
    with suppress(InputError):
        assert parse_hex(text) or not is_hex


KEEP_THE_ERROR_IN_A_CYCLE = """
import gc, sys, emu
try:
    emu.load(sys.stdin.buffer.read())
except emu.Error as error:
    error.cycle = error
    print("refused")
gc.collect()
"""


def test_an_error_from_the_middle_of_a_table_can_be_collected():
    """CPython crashes on garbage in which an iterator still holds a memoryview's buffer."""
    data = (LOADING / "maps.bpf.o").read_bytes()
    symbols = bytes(next(each for each in Elf(data).sections if each.kind == "SYMTAB").data)
    unnamed = data.replace(symbols, symbols[:24] + b"\xff" * 4 + symbols[28:])
    command = [sys.executable, "-c", KEEP_THE_ERROR_IN_A_CYCLE]
    done = subprocess.run(command, input=unnamed, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"refused\n", b"")
