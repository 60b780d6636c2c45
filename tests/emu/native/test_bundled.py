"""The tools and views that every guest shares, on native code."""

import json
import struct

import pytest
from processes import ISAS, cases, run, system_program

import emu

TOOLS = [
    "branches",
    "calltrace",
    "coverage",
    "deadwrites",
    "itrace",
    "memtrace",
    "opcodemix",
    "profile",
    "reglife",
]


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("case", ["work", "bad_store", "rewrite"])
def test_all_tools_at_once_change_nothing(isa, case):
    plain, watched = run(cases(isa), case), run(cases(isa), case, tools=TOOLS)
    results = watched.report["tools"]
    assert (watched.value, watched.instructions) == (plain.value, plain.instructions)
    assert results["profile"]["instructions"] == plain.instructions
    assert results["opcodemix"]["instructions"] == plain.instructions


def test_drcov_blocks_are_offsets_in_the_file(tmp_path):
    true = system_program("true")
    run(true, tools=[f"coverage:drcov={tmp_path / 'log'}"])
    header, _, rest = (tmp_path / "log").read_bytes().partition(b" bbs\n")
    row = next(line for line in header.decode().splitlines() if line.endswith(true))
    module = int(row.partition(",")[0])
    starts = {start for start, _, owner in struct.iter_unpack("<IHH", rest) if owner == module}
    image = emu.load(true).image
    assert image.find_routine("_start").pc in starts
    assert all(map(image.instruction_at, starts))


@pytest.mark.parametrize("isa", ISAS)
def test_views(cli, isa):
    status, out, _ = cli("dis", "--json", cases(isa))
    rows = [json.loads(line) for line in out.splitlines()]
    assert status == 0
    assert sum(row["size"] for row in rows) == sum(
        s.size for s in emu.load(cases(isa)).image.sections
    )
    assert all(row["known"] for row in rows)
    for view in ("cfg", "analyze"):
        status, out, _ = cli(view, cases(isa))
        assert (status, "fibonacci" in out) == (0, True)
