import json
import random

import pytest
import shaders
from needs import EXAMPLES

import emu
from emu import guests
from emu.agx import frontend

M4, M5 = (EXAMPLES / "shaders" / f"row_sum.{chip}.s" for chip in ("m4", "m5"))
CODE = {
    "apple9": shaders.assemble(M4.read_text()),
    "apple10": shaders.assemble(M5.read_text(), "m5"),
}
both = pytest.mark.parametrize("isa", CODE)


def texts(program):
    return [ins.text for ins in program.image.instructions]


@both
@pytest.mark.parametrize(
    "spell",
    [
        lambda code: code,
        lambda code: code.hex().encode(),
        lambda code: code.hex(" ").upper().encode() + b"\r\n",
        lambda code: code.hex(" ").encode("utf-16"),
        lambda code: ("{" + ", ".join(f"{byte:#04x}" for byte in code) + "};").encode(),
    ],
)
def test_bytes_and_hex_are_recognised(isa, spell):
    program = guests.load(spell(CODE[isa]))
    assert texts(program) == texts(guests.load(CODE[isa], isa))
    assert f"read as {isa}" in program.notes[0]


@both
def test_tools_run_and_replay_with_no_flag(isa, cli, tmp_path):
    shader, trace = tmp_path / "shader.bin", tmp_path / "shader.trace"
    shader.write_bytes(CODE[isa])
    tools = "-t", "reglife", "-t", "deadwrites"
    status, live, _ = cli(
        "run", *tools, "--json", "--loop-trips", 3, "--repeat", 2, "-o", trace, shader
    )
    assert (status, json.loads(live)["invocations"]) == (0, 2)
    assert (
        json.loads(cli("replay", *tools, "--json", trace)[1])["tools"] == json.loads(live)["tools"]
    )


@pytest.mark.parametrize("view", ["dis", "cfg", "analyze", "info"])
def test_static_views(view, cli):
    status, out, _ = cli(view, M5)
    assert status == 0 and "main" in out


def test_diff_compares_the_two_encodings(cli):
    _, out, _ = cli("diff", M4, M5)
    assert "apple9" in out and "apple10" in out and "sel" in out


def test_zeros_after_the_code_are_data():
    program = guests.load(CODE["apple9"] + bytes(100))
    assert texts(program)[-1].startswith(".byte")
    assert emu.Session(program).run().instructions == emu.Session(M4).run().instructions


def test_code_that_fits_both_encodings_asks():
    with pytest.raises(emu.UsageError, match="give --isa apple9"):
        guests.load(bytes.fromhex("0e000000"), "agx")


@pytest.mark.parametrize("isa", [None, "agx", "m4"])
def test_code_for_m1_is_refused_by_name(isa):
    with pytest.raises(emu.InputError, match="M1 and M2"):
        guests.load(bytes.fromhex("72050004" + "0501040d00c43200" + "8800" + "0800" * 8), isa)


def test_the_names_m1_and_m2_are_refused():
    with pytest.raises(emu.UsageError, match="M1 and M2"):
        guests.load(CODE["apple9"], "M2")


@pytest.mark.parametrize(
    ("tail", "message"), [("ff07540000", "no length is known"), ("9f015400", "ends inside")]
)
def test_a_stream_that_stops_framing_lists_but_does_not_run(tail, message):
    program = guests.load(shaders.assemble("mov r0, 1") + bytes.fromhex(tail), "apple9")
    _, data = program.image.instructions
    assert (data.mnemonic, data.known, data.continues) == (".byte", False, False)
    with pytest.raises(emu.InputError, match=f"{message}.* at 0x2"):
        emu.Session(program)


def test_other_files_are_not_taken_for_shaders():
    chance = random.Random(0)
    others = [chance.randbytes(size) for size in (4, 10, 64, 9000) for _ in range(20)]
    others += [b"some text\n", bytes(64), bytes.fromhex("b7000000000000009500000000000000")]
    assert not any(frontend.recognises(data, "file") for data in others)


def test_too_much_code_is_refused():
    with pytest.raises(emu.InputError, match="limit of 16 MiB"):
        guests.load(b"\x06\0" * (frontend.MAX_CODE_BYTES // 2 + 1), "apple9")


def test_an_archive_gives_the_constant_program_and_main():
    program = guests.load(shaders.archive({"__compute": shaders.stage(CODE["apple9"])}))
    routines = [(routine.name, routine.pc) for routine in program.image.routines]
    assert routines == [("_agc.main.constant_program", 0), ("_agc.main", 64)]
    assert program.find_entry_point("_agc.main") == "compute"
    assert emu.Session(program).run().instructions == 1 + emu.Session(M4).run().instructions


def test_each_stage_is_a_program_and_the_listing_assembles(cli, tmp_path):
    image, path = shaders.stage(CODE["apple10"]), tmp_path / "any.name"
    path.write_bytes(shaders.archive({"__vertex": image, "__fragment": image}, shaders.UNLISTED))
    reports = [json.loads(line) for line in cli("run", "--json", path)[1].splitlines()]
    assert [report["program"] for report in reports] == ["vertex", "fragment"]
    code = shaders.assemble(cli("dis", "--clean", path)[1], "apple10")
    assert code.count(CODE["apple10"]) == 2


@both
def test_a_debuggers_words_are_little_endian(isa):
    code = CODE[isa] + bytes(-len(CODE[isa]) % 4)
    words = [
        f"{int.from_bytes(code[at : at + 4], 'little'):#010x}" for at in range(0, len(code), 4)
    ]
    rows = (f"{0x8000 + 4 * n:#x}: {' '.join(words[n : n + 4])}" for n in range(0, len(words), 4))
    program = guests.load("\n".join(rows).encode())
    assert texts(program) == texts(guests.load(code))
    assert "little-endian" in program.notes[0]
    assert texts(guests.load(code.hex(" ", -4).encode())) == texts(program)


def test_faulty_hex_is_named_with_no_isa_given():
    with pytest.raises(emu.InputError, match="line 1: 'o0' is not hex"):
        guests.load(CODE["apple9"].hex(" ").encode() + b" o0")


@both
def test_gpus_with_no_known_name_are_told_apart_by_their_code(isa):
    slices = [
        (shaders.APPLE_GPU, 900 + n, shaders.macho([("__compute", shaders.stage(code))]))
        for n, code in enumerate(CODE.values())
    ]
    main = guests.load(shaders.fat(slices), isa).image.routines[1]
    assert b"".join(ins.raw for ins in main.instructions) == CODE[isa]


def test_an_archive_for_several_gpus_gives_the_one_asked_for():
    def gpu(subtype, code):
        return shaders.APPLE_GPU, subtype, shaders.macho([("__compute", shaders.stage(code))])

    older = gpu(shaders.G13G, b"\x88\0")
    data = shaders.fat(
        [older, gpu(shaders.G15G, CODE["apple9"]), gpu(shaders.UNLISTED, CODE["apple10"])]
    )
    assert "took g15g" in guests.load(data).notes[0]
    assert guests.load(data, "m5").image.routines[1].size == len(CODE["apple10"])
    with pytest.raises(emu.InputError, match="g13g uses the encoding of M1 and M2"):
        guests.load(shaders.fat([older]))
