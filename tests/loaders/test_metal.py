import contextlib

import pytest
import shaders
from hypothesis import given
from hypothesis import strategies as st

import emu
from emu.loaders.metal import archive as metal

MAIN = bytes.fromhex("06000e000000")
SYMBOLS = [("_agc.main.constant_program", 0), ("_agc.main", 64)]
IMAGE = shaders.stage(MAIN, address=0x1000)


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (shaders.archive({"__compute": IMAGE}), "compute"),
        (shaders.archive({"__compute": IMAGE}, order="<"), "compute"),
        (b"\xcb\xfe\xba\xbe" + shaders.archive({"__compute": IMAGE}, order="<")[4:], "compute"),
        (shaders.macho([("__mesh", IMAGE)]), "mesh"),
        (IMAGE, "main"),
    ],
    ids=["fat", "little-endian", "little-endian fields", "thin", "one stage"],
)
def test_containers(data, name):
    assert metal.is_container(data)
    ((gpu, (stage,)),) = metal.read_archive(data, "a")
    assert (gpu, stage.name, stage.code[64:], stage.symbols) == ("g16p", name, MAIN, SYMBOLS)


def test_a_section_can_hold_several_pipelines():
    (code,) = metal.read_archive(shaders.archive({"__compute": IMAGE + bytes(8) + IMAGE}), "a")
    assert [stage.name for stage in code.stages] == ["compute", "compute2"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (shaders.library("blur", "sharpen"), "functions: blur, sharpen.*MTLBinaryArchive"),
        (shaders.fat([(shaders.AIR, 0, shaders.library("blur"))]), "functions: blur"),
        (shaders.fat([(shaders.AMD_GPU, 0, IMAGE)]), "code for AMD GPUs"),
        (shaders.macho([("__text", MAIN)], cpu=0x100000C), "no code for an Apple GPU"),
        (shaders.archive({"__compute": IMAGE})[:-9], "past the end"),
        (b"\xcb\xfe\xba\xbe\xff\xff\xff\xff", "the limit is 64"),
        (shaders.archive({"__compute": shaders.macho([]) * (metal.MAX_STAGES + 1)}), "4096 stages"),
    ],
    ids=["library", "fat library", "AMD", "CPU", "cut", "slices", "stages"],
)
def test_what_has_no_usable_code_says_why(data, message):
    with pytest.raises(emu.InputError, match=f"^a: .*{message}"):
        metal.read_archive(data, "a")


@given(
    st.sampled_from([shaders.archive({"__compute": IMAGE}), shaders.library("a", "b")]),
    st.lists(st.tuples(st.integers(4, 1000), st.integers(0, 255)), max_size=6),
)
def test_a_damaged_file_gives_code_or_an_error(whole, edits):
    data = bytearray(whole)
    for at, byte in edits:
        data[at % len(data)] = byte
    with contextlib.suppress(emu.InputError):
        assert all(code.stages for code in metal.read_archive(bytes(data), "a"))
