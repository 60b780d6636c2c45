"""Traces that emu 0.1.0 saved of shaders with a perspective multiply."""

import pytest
import shaders
from needs import ROOT

import emu
from emu.agx import old_traces

TRACES = ROOT / "tests" / "fixtures" / "shaders"


def replayed(path, **options):
    events = []
    list(emu.replay(path, ["itrace"], on_event=events.append, **options))
    return events


@pytest.mark.parametrize("name", ["mesa-bytes", "mesa-source", "longer"])
def test_a_run_with_the_right_lengths_replays_and_can_be_saved_again(name, tmp_path):
    saved = list(emu.open_trace(TRACES / f"{name}.trace"))
    assert [event["pc"] for event in saved[:2]] == [0, 8]
    assert replayed(TRACES / f"{name}.trace", trace=tmp_path / "again") == saved
    assert replayed(tmp_path / "again") == saved


@pytest.mark.parametrize("name", ["shorter-bytes", "shorter-source"])
def test_a_run_with_the_wrong_lengths_opens_but_is_not_repeated(name, tmp_path):
    """It has as many instructions either way, so the saved counts would not tell."""
    trace = emu.open_trace(TRACES / f"{name}.trace")
    assert trace.complete and trace.reports[0]["invocations"] == 1
    assert [event["pc"] for event in trace][:2] == [0, 6] and len(list(trace)) == 3
    with pytest.raises(emu.InputError, match="took wrong lengths"):
        replayed(trace)

    with emu.Session(trace.runs[0].program.data, isa="apple9", trace=tmp_path / "new") as session:
        session.run()
    assert [event["pc"] for event in replayed(tmp_path / "new")][:2] == [0, 8]


def test_the_old_name_is_refused_everywhere_else(cli, tmp_path):
    (tmp_path / "a.bin").write_bytes(shaders.assemble("end"))
    status, _, error = cli("dis", "--isa", "apple9-mesa", tmp_path / "a.bin")
    assert status == 2 and "no ISA named 'apple9-mesa'; did you mean 'apple9'?" in error
    with pytest.raises(emu.InputError, match=r"\.isa takes apple9 or apple10"):
        emu.Session(b".isa apple9-mesa\nend")


@pytest.mark.parametrize(
    ("isa", "line", "size"),
    [
        ("apple9", "simd.iadd r1, r2, mode=5, wait=0", 8),
        ("apple9", "atom minmax64, u0..u1, 0, r0..r1", 14),
        ("apple10", "sel flag0, !eq, r3, 0, 0, r4l", 10),
    ],
)
def test_a_saved_source_with_an_old_spelling_loads(isa, line, size):
    program = old_traces.load(f".isa {isa}\n{line}\nend".encode(), "old.s", isa)
    ins = program.image.instruction_at(0)
    assert (ins.mnemonic, ins.size) == (line.split()[0], size)
