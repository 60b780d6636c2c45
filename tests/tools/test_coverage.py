import io
import re
import struct
import subprocess

import bpf_code as b
import needs
import pytest
from tool_runs import FRAMES, GATEWAY, GATEWAY_FLAGS, on_code, on_frames

import emu
from emu.tools.coverage import Coverage, merge, write_lcov

SOURCE = FRAMES.with_suffix(".c")


def line_of(text):
    return next(n for n, line in enumerate(SOURCE.read_text().splitlines(), 1) if text in line)


def test_what_never_ran_is_counted():
    code = [b.mov(0, 0), b.branch(b.JEQ, 0, 0, 2), b.call(2), b.mov(0, 1), b.EXIT, b.EXIT]
    (result,) = on_code(code, "coverage", runs=2)
    assert result["instructions"] == {"total": 6, "covered": 3}
    assert result["functions"] == result["branches"] == {"total": 2, "covered": 1}
    assert [(r["calls"], r["missed"]) for r in result["routines"]] == [
        (2, [[16, 32]]),
        (0, [[40, 48]]),
    ]
    assert result["files"] == []


def test_lines_functions_and_branches(engine):
    (result,) = on_frames("looping", "coverage", engine=engine)
    (file,) = result["files"]
    lines = {line["line"]: line["count"] for line in file["lines"]}
    assert (lines[line_of("*sum +=")], lines[line_of("hand_over(ctx) +")]) == (3, 0)
    calls = {function["name"]: function["count"] for function in file["functions"]}
    assert calls == {"twice": 3, "add_up": 3, "looping": 1, "last": 0, "hand_over": 0, "nested": 0}
    (branch,) = file["branches"]
    assert (branch["line"], branch["taken"], branch["not_taken"]) == (line_of("index == 2"), 1, 2)


def test_merging_adds_up_and_marks_a_branch_that_never_ran():
    (nested,), (looping,) = (on_frames(name, "coverage") for name in ("nested", "looping"))
    write_lcov(nested, alone := io.StringIO())
    write_lcov(merged := merge([nested, looping, looping]), together := io.StringIO())
    assert f"BRDA:{line_of('index == 2')},0,0,-\n" in alone.getvalue()
    assert f"BRDA:{line_of('index == 2')},0,1,4\n" in together.getvalue()
    assert "FNDA:7,twice\n" in together.getvalue()
    assert merged["functions"] == {"total": 6, "covered": 6}


def test_genhtml_reads_lcov(cli, tmp_path):
    genhtml, info = needs.program("genhtml"), tmp_path / "gateway.info"
    tool = f"coverage:lcov={info},remap=examples={needs.EXAMPLES}"
    status, out, _ = cli("run", "-t", tool, GATEWAY, *GATEWAY_FLAGS)
    assert status == 0
    command = [genhtml, "--branch-coverage", "-o", tmp_path / "html", info]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    for what in ("lines", "functions", "branches"):
        covered, total = re.search(rf"{what} +(\d+) +(\d+)", out).groups()
        assert f"({covered} of {total} {what})" in done.stdout


def test_one_file_holds_all_the_programs_of_an_object(cli, tmp_path):
    for _ in range(2):  # a second command starts afresh
        assert cli("run", "-t", f"coverage:lcov={tmp_path / 'out'}", FRAMES)[0] == 0
        assert {"FNH:6", "FNDA:1,looping", "FNDA:1,nested"} <= {
            *(tmp_path / "out").read_text().split()
        }


@pytest.mark.parametrize(
    ("remap", "expected"),
    [
        ("tests/fixtures=/src", "/src/tools/frames.bpf.c"),
        ("./tests/fixtures/ = /src/", "/src/tools/frames.bpf.c"),
        ("other=x;tests=", "fixtures/tools/frames.bpf.c"),
        ("tests/fix=/src", "tests/fixtures/tools/frames.bpf.c"),
    ],
)
def test_remap_changes_whole_leading_folders(remap, expected):
    (result,) = on_frames("nested", Coverage(remap=remap))
    assert result["files"][0]["file"].removeprefix("./") == expected


def test_drcov_lists_the_blocks_that_ran(tmp_path):
    code = [b.mov(0, 0), b.branch(b.JEQ, 0, 0, 1), b.mov(0, 1), b.mov(0, 2), b.EXIT]
    on_code(code, Coverage(drcov=tmp_path / "out"))
    header, _, blocks = (tmp_path / "out").read_bytes().partition(b"BB Table: 2 bbs\n")
    assert header.startswith(b"DRCOV VERSION: 2\n") and b"version 2, count 1\n" in header
    assert list(struct.iter_unpack("<IHH", blocks)) == [(0, 16, 0), (24, 16, 0)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("remap=nothing", "OLD=NEW"),
        ("lcov={}/absent/out", "folder does not exist"),
        ("lcov={}/out", "needs source lines"),
    ],
)
def test_mistakes_are_refused_before_the_run(options, message, tmp_path):
    with pytest.raises(emu.UsageError, match=message):
        emu.Session(b.EXIT, [f"coverage:{options.format(tmp_path)}"], isa="ebpf")


def test_one_file_cannot_take_two_formats(cli, tmp_path):
    out = tmp_path / "out"
    status, _, err = cli("run", "-t", f"coverage:lcov={out},drcov={out}", FRAMES)
    assert status == 2 and "is named for two outputs" in err


def test_no_line_that_ran_lies_in_a_function_that_did_not():
    file = {
        "file": "a.c",
        "lines": [{"line": n, "count": count} for n, count in ((1, 0), (5, 2), (9, 3), (12, 0))],
        "functions": [{"name": f"f{line}", "line": line, "count": 0} for line in (1, 9, 12)],
        "branches": [],
    }
    write_lcov({"files": [file]}, out := io.StringIO())
    counts = re.findall("FNDA:(.*)", out.getvalue())
    assert counts == ["0,f1", "2,inlined_at_line_5", "3,f9", "0,f12"]


def covered(name):
    session = emu.Session(needs.FIXTURES / "source" / f"{name}.bpf.o", ["coverage"])
    session.run()
    return session.finish()["coverage"], session.rendered()["coverage"]


def test_verdicts_that_never_ran_lower_the_percent():
    result, text = covered("verdicts")
    assert (result["lines"], result["branches"]) == (
        {"total": 6, "covered": 6},
        {"total": 6, "covered": 3},
    )
    assert result["percent"] == merge([result])["percent"] == 75 and text.startswith("75% of")
    partial = [line["text"][:3] for line in result["files"][0]["lines"] if line["partial"]]
    assert partial == ["if "] * 3


def test_inlined_functions_are_functions():
    result, text = covered("inlined")
    functions = {f["name"]: (f["count"], f["inlined"]) for f in result["files"][0]["functions"]}
    assert functions == {"f": (1, False), "costly": (1, True), "never": (0, True)}
    assert result["functions"] == {"total": 3, "covered": 2}
    assert re.search(r"never ran +where\nnever +inlined.bpf.c:4", text)


def test_a_missed_side_is_named_by_where_it_leads(cli):
    out = cli("run", "-t", "coverage", GATEWAY, *GATEWAY_FLAGS)[1]
    assert re.search(r"if \(value\) +gateway.bpf.c:\d+  return verdict;", out)


def test_without_lines_instructions_stand_in():
    (result,) = on_code([b.mov(0, 0), b.jump(1), b.mov(0, 1), b.EXIT], "coverage")
    assert result["percent"] == 75
