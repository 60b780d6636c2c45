"""`emu dis`, `emu asm` and `emu info`."""

import json
import random

import bpf_code as b
import needs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from listings import code_of, instruction_lines, llvm_object, objdump, valid_instructions

import emu

GATEWAY = needs.EXAMPLES / "gateway.bpf.o"
LOADING = needs.FIXTURES / "loading"


@pytest.fixture
def dis(cli, tmp_path):
    def of_code(code, *flags):
        (tmp_path / "code.bin").write_bytes(code)
        status, out, err = cli("dis", "--isa", "ebpf", *flags, tmp_path / "code.bin")
        assert (status, err) == (0, "")
        return out

    return of_code


def assert_raw_is_llvms(cli, path):
    expected = instruction_lines(objdump(path))
    assert expected
    assert instruction_lines(cli("dis", "--raw", path)[1]) == expected, path


def test_raw_is_llvms_on_debians_objects(cli):
    for path in needs.debian_objects():
        assert_raw_is_llvms(cli, path)


def test_raw_is_llvms_on_every_encoding(cli, tmp_path):
    code = b"".join(b"".join(valid_instructions(random.Random(seed))) for seed in range(20))
    text = "main:\n" + "".join(f".byte {byte}\n" for byte in code)
    assert_raw_is_llvms(cli, llvm_object(text, tmp_path / "all.o"))


def test_raw_is_llvms_in_either_byte_order(cli):
    assert_raw_is_llvms(cli, LOADING / "compilers" / "big-endian.o")


SLOTS = st.builds(b.ins, st.integers(0, 255), *[st.sampled_from((0, 0, 1, 2, 8, 11))] * 4)


@given(st.lists(SLOTS, min_size=1, max_size=60), st.binary(max_size=7))
def test_the_quick_raw_text_is_the_decoders(slots, tail):
    program = emu.load(b"".join(slots) + tail, "ebpf")
    for routine in program.image.routines:
        decoded = [(ins.pc, ins.raw, ins.raw_text) for ins in routine.instructions]
        assert list(program.raw_rows(routine)) == decoded


def test_a_calls_distance_counts_slots_both_ways(dis):
    code = b.call(3) + b.wide(0, 1) + b.EXIT + b.wide(0, 2) + b.call(-7) + b.EXIT
    rows = [json.loads(line) for line in dis(code, "--json").splitlines()]
    assert [(row["pc"], row["target"]) for row in rows if row["mnemonic"] == "call"] == [
        (0, 32),
        (48, 0),
    ]
    assert "call sub_20" in dis(code)
    assert "call main" in dis(code)


def test_both_encodings_of_callx_name_the_register(dis):
    assert dis(b.ins(0x8D, dst=1) + b.ins(0x8D, imm=1), "--raw", "--clean") == "callx r1\n" * 2


def test_a_stack_offset_is_negative(dis):
    assert "(r10 - 0x50)" in dis(b.load(8, 1, 10, -0x50))


def test_the_listing_goes_on_after_bytes_that_do_not_decode(dis):
    lines = dis(b.ins(0xFF) + b.EXIT + b"\1\2").splitlines()
    assert ".byte 0xff, 0x00" in lines[2]
    assert "opcode 0xff is not defined" in lines[2]
    assert "exit" in lines[3]
    assert ".byte 0x01, 0x02" in lines[4]


def test_every_instruction_has_a_comment(dis):
    code = b"".join(valid_instructions(random.Random(0)))
    assert all(" ; " in line for line in dis(code).splitlines() if ":  " in line)


def test_the_default_listing_is_annotated(cli):
    out = cli("dis", GATEWAY, "--function", "count")[1]
    for part in ("count:", "<counters>", "<bpf_map_lookup_elem>", "goto L_50", "L_50:"):
        assert part in out
    assert "if (value)" in out
    assert "; return r0" in out
    assert "tunnel" not in out
    assert "\x1b" not in out
    bare = cli("dis", GATEWAY, "--no-comments")[1]
    assert "<counters>" in bare
    assert "; return r0" not in bare
    assert "\x1b[" in cli("dis", GATEWAY, "--color", "always")[1]


def test_json_has_the_documented_keys(dis):
    row = json.loads(dis(b.ins(b.JMP | b.JEQ | b.X, 1, 2, -1), "--json"))
    expected = {"pc": 0, "size": 8, "raw": "1d21ffff00000000", "mnemonic": "jeq", "target": 0}
    expected |= {"text": "if r1 == r2 goto -0x1", "reads": ["r1", "r2"], "writes": []}
    assert row.items() >= {**expected, "known": True}.items()


def test_the_summary_counts_the_mix(dis):
    code = b.mov(0, 1) + b.mov(1, 1) + b.load(4, 0, 1) + b.EXIT
    assert json.loads(dis(code, "--summary", "--json")) == {
        "instructions": 4,
        "bytes": 32,
        "classes": {"compute": 2, "load": 1, "exit": 1},
        "mnemonics": {"mov": 2, "ldxw": 1, "exit": 1},
    }
    assert "50.0%" in dis(code, "--summary")


def test_a_mistyped_function_suggests_the_nearest(cli):
    status, _, err = cli("dis", GATEWAY, "--prog", "gatewya")
    assert status == 2
    assert "did you mean 'gateway'?" in err


def test_a_section_selects_its_functions(cli):
    rows = map(json.loads, cli("dis", GATEWAY, "--prog", "xdp", "--json")[1].splitlines())
    assert {row["routine"] for row in rows} == {"tunnel", "gateway"}


@pytest.mark.parametrize("path", [GATEWAY, needs.EXAMPLES / "shaders" / "row_sum.m4.s"])
def test_asm_reads_the_clean_listing(cli, tmp_path, path):
    assert cli("dis", "--clean", path, "-o", tmp_path / "a.s")[0] == 0
    assert cli("asm", tmp_path / "a.s", "-o", tmp_path / "a.bin")[0] == 0
    assert (tmp_path / "a.bin").read_bytes() == code_of(path)
    assert bytes.fromhex(cli("asm", tmp_path / "a.s", "--hex")[1]) == code_of(path)


def test_a_failed_asm_keeps_the_old_output_and_the_input(cli, tmp_path):
    source, output = tmp_path / "a.s", tmp_path / "a.bin"
    source.write_text("r0 = ?")
    output.write_text("old")
    assert cli("asm", source, "-o", output)[0] == 2
    source.write_text("exit")
    assert cli("asm", source, "-o", source)[0] == 2
    assert (source.read_text(), output.read_text()) == ("exit", "old")


@pytest.mark.parametrize(
    "text",
    [
        "r1 = 6\ncall times_seven\nexit\ntimes_seven: r0 = r1\nr0 *= 7\nexit",
        ".section xdp\n.globl p\np: r1 = n ll\nr0 = *(u32 *)(r1 + 0)\nexit\n.data\nn: .long 42",
    ],
)
def test_run_takes_assembly(cli, tmp_path, text):
    (tmp_path / "a.s").write_text(text)
    assert json.loads(cli("run", "--json", tmp_path / "a.s")[1])["returns"] == {"42": 1}


def test_run_starts_at_main_wherever_that_is(cli, tmp_path):
    (tmp_path / "a.s").write_text("one: r0 = 1\nexit\nmain: call one\nr0 += 1\nexit")
    out = cli("run", "--json", "--type", "raw", tmp_path / "a.s")[1]
    assert json.loads(out)["returns"] == {"2": 1}


def test_info_describes_an_object(cli):
    info = json.loads(cli("info", "--json", GATEWAY)[1])
    assert info["license"] == "Dual MIT/GPL"
    assert [(p["name"], p["type"]) for p in info["programs"]] == [
        ("tunnel", "xdp"),
        ("gateway", "xdp"),
    ]
    flows = next(row for row in info["maps"] if row["name"] == "flows")
    assert (flows["type"], flows["key"], flows["value"]) == ("hash", "struct flow", "struct usage")
    assert "tunnelled_port" in [row["name"] for row in info["globals"]]
    assert "bpf_tail_call" in [row["name"] for row in info["helpers"]]
    assert ".BTF" in [row["name"] for row in info["sections"]]
    assert "struct usage" in cli("info", GATEWAY)[1]


@pytest.mark.parametrize("command", ["info", "dis", "analyze", "cfg"])
def test_names_cannot_drive_the_terminal(cli, tmp_path, command):
    (tmp_path / "evil.o").write_bytes(GATEWAY.read_bytes().replace(b"tunnel\0", b"\x1b[2J\n<\0"))
    status, out, _ = cli(command, tmp_path / "evil.o")
    assert status == 0
    assert "\x1b" not in out


@pytest.mark.parametrize("command", ["info", "dis", "analyze", "cfg"])
@pytest.mark.parametrize("path", ["shaders/row_sum.m5.s", "../tests/fixtures/native/greet-aarch64"])
def test_every_view_takes_every_guest(cli, command, path):
    status, out, _ = cli(command, needs.EXAMPLES / path)
    assert status == 0
    assert len(out.splitlines()) > 5
    assert all(map(json.loads, cli(command, "--json", needs.EXAMPLES / path)[1].splitlines()))
