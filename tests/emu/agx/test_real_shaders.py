"""Compiler output from ../shared, against what Apple's decoder and another disassembler say."""

import re

import pytest
import shaders

import emu
from emu import guests

both = pytest.mark.parametrize("isa", ["apple9", "apple10"])


def main_code(row, program):
    return [ins for ins in program.image.instructions if ins.pc >= row.get("entry", 0)]


@both
def test_every_shader_frames_exactly(isa):
    for row, program in shaders.real(isa):
        sizes = [ins.size for ins in main_code(row, program)]
        assert sizes == row["derived_lengths" if isa == "apple9" else "lengths"], row["name"]


@both
def test_the_bytes_tell_the_encoding(isa):
    for row, program in shaders.real(isa):
        if row["name"] != "empty":  # a lone `end` is the same in both
            assert guests.load(program.data).isa == isa, row["name"]


@both
def test_a_clean_listing_assembles_to_the_same_bytes(isa, cli, tmp_path):
    code, listing, again = tmp_path / "in.bin", tmp_path / "out.s", tmp_path / "out.bin"
    for row, program in shaders.real(isa):
        code.write_bytes(program.data)
        status, out, _ = cli("dis", "--clean", "--isa", isa, code)
        listing.write_text(out)
        assert (status, cli("asm", listing, "-o", again)[0]) == (0, 0), row["name"]
        assert again.read_bytes() == program.data, row["name"]


@both
def test_every_shader_runs_to_its_end(isa):
    for row, program in shaders.real(isa):
        instructions = list(program.image.instructions)
        starts = {ins.pc for ins in instructions}
        assert all(ins.target in starts for ins in instructions if ins.is_branch), row["name"]
        run = emu.Session(program).run()
        assert run.instructions >= len(main_code(row, program)), row["name"]


@both
def test_nearly_all_is_known(isa):
    known = [ins.known for row, one in shaders.real(isa) for ins in main_code(row, one)]
    assert sum(known) / len(known) >= 0.97


def test_effects_equal_those_from_apples_decoder():
    program = next(
        one for row, one in shaders.real("apple10") if row["name"] == "tensor-renumbered"
    )
    rows = shaders.shared_rows("apple10-operands")
    assert len(rows) == 128
    for row in rows:
        ins = program.image.instruction_at(row["offset"])
        assert ins.known and ins.raw.hex() == row["hex"]
        for ours, theirs in ((ins.reads, row["reads"]), (ins.writes, row["writes"])):
            assert shaders.halves(ours) == shaders.halves(theirs), ins
            named = [name for name in ours if name.startswith(("flag", "sr"))]
            assert named == [name.lower() for name in theirs if name[0] != "R"], ins


def peer_effects(text, file):
    """The halves that a line of the other disassembler reads and writes."""
    mnemonic, _, rest = re.sub(r"\w+_to_\w+", "", text).partition(" ")
    operands = [re.findall(r"(?<![a-z\d])[ru]\d+[lh]?", part) for part in rest.split(", ")]
    operands = [names for names in operands if names]
    results = 0 if mnemonic in ("device_store", "stop") else 1
    written, read = (
        [name for names in some for name in names]
        for some in (operands[:results], operands[results:])
    )
    if text.startswith(("bitop_unary zero", "bitop.todo 0000")):  # a constant, whatever it lists
        read = []
    if mnemonic.startswith("cmov"):  # the lanes that fail keep the old value
        read += written
    return shaders.halves(read, file), shaders.halves(written, file)


def test_effects_equal_those_from_the_other_disassembler():
    compared, excused = 0, []
    for row, program in shaders.real("apple9"):
        for offset, size, text in row["peer"]:
            ins = program.image.instruction_at(offset + row.get("entry", 0))
            if text is None or ins is None or ins.size != size:
                continue
            # It takes a flag, or the place for an atomic's result, for a general register.
            if any(name.startswith(("flag", "state")) for name in ins.writes):
                excused.append(ins)
                continue
            compared += 1
            for file in "r" if ins.mnemonic == "end" else "ru":
                ours = shaders.halves(ins.reads, file), shaders.halves(ins.writes, file)
                assert ours == peer_effects(text, file), (row["name"], text, ins)
    assert compared > 1400 and len(excused) < 60


def compute_shaders():
    for isa in ("apple9", "apple10"):
        for row, program in shaders.real(isa):
            if row.get("stage", "compute") == "compute" and "callee" not in row["name"]:
                yield row["name"], program


def test_compiler_output_seldom_reads_what_nothing_wrote():
    reads, unwritten = 0, []
    for name, program in compute_shaders():
        for ins in program.image.instructions:
            if not ins.known:
                break
            fed = {register for _, register in ins.details["depends_on"]}
            registers = [one for one in ins.reads if re.match(r"r\d|flag", one)]
            reads += len(registers)
            unwritten += [(name, ins.pc, one) for one in registers if one not in fed]
    assert len(unwritten) < reads / 1000


def test_compiler_output_seldom_writes_what_nothing_reads():
    writes, dead = 0, []
    for name, program in compute_shaders():
        session = emu.Session(program, ["deadwrites:live=true"])
        session.run()
        sites = session.finish()["deadwrites"]["sites"]
        writes += len(sites)
        dead += [(name, s["register"], s["text"]) for s in sites if s["dead"] == s["executed"]]
    assert len(dead) < writes / 50


def test_ray_queries_mesh_shaders_and_calls_frame():
    for row in shaders.shared_rows("harder"):
        program = guests.load(bytes.fromhex(row["hex"]), row["isa"])
        jumps = [ins for ins in program.image.instructions if ins.is_branch]
        assert not program.notes and all(ins.target is not None for ins in jumps), row["name"]


def test_an_undecoded_condition_is_not_known():
    undecoded = [
        i for _, one in shaders.real("apple10") for i in one.image.instructions if "cc?" in i.text
    ]
    assert undecoded and not any(ins.known for ins in undecoded)


@both
def test_bytes_that_stop_framing_say_so(isa, cli, tmp_path):
    code = shaders.assemble(shaders.example("matmul.s", isa), isa)
    start = shaders.instructions(shaders.example("matmul.s", isa), isa)[3].pc
    (tmp_path / "cut.bin").write_bytes(code[:start] + b"\xf7\x07\x06\0" * 300)
    status, _, err = cli("run", tmp_path / "cut.bin")
    assert status == 2 and "stops framing" in err and f"at {start:#x}" in err
