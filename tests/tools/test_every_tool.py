"""What holds for each bundled tool, and the commands that list and start tools."""

import json

import bpf_code as b
import msgpack
import pytest
from needs import EXAMPLES
from tool_runs import GATEWAY, on_code, on_gateway

import emu
from emu.toolbox import find_tool, tool_options

TOOLS = (
    *("branches", "calltrace", "coverage", "deadwrites:memory=1", "inscount", "itrace"),
    *("explain", "memtrace", "opcodemix", "profile", "reglife"),
)
NAMES = [tool.partition(":")[0] for tool in TOOLS]


def test_results_and_events_are_plain_and_the_same_on_both_tiers():
    seen = []
    for engine in ("python", "llvm"):
        events = {name: [] for name in NAMES}
        results = on_gateway(
            *TOOLS, engine=engine, on_event=lambda e, to=events: to[e["tool"]].append(e)
        )
        assert json.loads(json.dumps(results)) == msgpack.unpackb(msgpack.packb(results)) == results
        seen.append((json.dumps(results), events))
    assert seen[0] == seen[1]


def test_reports_show_source_lines():
    session = emu.Session(GATEWAY, TOOLS)
    session.run("gateway", packet=bytes(64))
    bare = [name for name, text in session.rendered().items() if "gateway.bpf.c:" not in text]
    assert bare == ["inscount"]


def test_reports_when_nothing_ran():
    assert all(emu.Session(GATEWAY, TOOLS).rendered().values())


def test_top_shortens_the_report_alone():
    session = emu.Session(GATEWAY, ["branches:top=1", "branches:top=0"])
    session.run("gateway", packet=bytes(64))
    (short, whole), results = session.rendered().values(), session.finish()
    assert results["branches"] == results["branches#2"]
    assert (
        f"... and {len(results['branches']['sites']) - 1} more" in short
        and "..." not in whole[-20:]
    )


@pytest.mark.parametrize("name", NAMES)
def test_each_option_has_help_and_docs(name, cli):
    described = json.loads(cli("tools", "--json", name)[1])
    assert described["summary"] and all(option["help"] for option in described["options"])
    page = (EXAMPLES.parent / "docs" / "tools.md").read_text()
    section = page.partition(f"\n## {name}\n")[2].partition("\n## ")[0]
    assert section and all(f"`{option}" in section for option in tool_options(find_tool(name)))


def test_another_package_adds_tools_and_a_broken_one_hides_none(cli, tmp_path, monkeypatch):
    (tmp_path / "extra_tool.py").write_text(
        'import emu\nclass Extra(emu.Tool):\n    """Says 7."""\n    def finish(self): return 7\n'
    )
    (info := tmp_path / "extra-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: extra\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[emu.tools]\nextra = extra_tool\nbroken = absent\n")
    monkeypatch.syspath_prepend(tmp_path)
    status, out, _ = cli("tools")
    assert status == 0 and "extra: Says 7." in out and "broken: cannot be loaded" in out
    assert "  memory=0 " in out
    assert on_code([b.mov(0, 0), b.EXIT], "extra") == [7]


def test_a_mistyped_tool(cli):
    status, _, err = cli("tools", "covrage")
    assert status == 2 and "did you mean 'coverage'" in err


@pytest.mark.parametrize("name", ["hot-spots", "hot-spots.py"])
def test_the_starter_works_and_never_overwrites(name, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("new-tool", name)[0] == 0
    (result,) = on_code([b.mov(0, 0), b.jump(0), b.EXIT], "hot-spots.py:top=1")
    assert result == {"instructions": 3, "edges": [{"pc": 8, "target": 16, "count": 1}]}
    status, _, err = cli("new-tool", name)
    assert status == 2 and "exists already" in err


@pytest.mark.parametrize("name", ["", "9lives", 'a"b', "absent/tool"])
def test_a_bad_name_for_a_starter(name, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("new-tool", name)[0] == 2
    assert not list(tmp_path.iterdir())


def test_proccount():
    code = [b.call(2), b.call(1), b.EXIT, b.mov(0, 0), b.EXIT]
    (result,) = on_code(code, EXAMPLES / "proccount.py")
    assert [(row["pc"], row["calls"], row["instructions"]) for row in result] == [
        (24, 2, 4),
        (0, 1, 3),
    ]


def test_dcache_evicts_the_least_recently_used_line():
    code = [b.load(1, 0, 1, 8 * line) for line in (0, 1, 0, 2, 0, 1)]
    (result,) = on_code([*code, b.EXIT], f"{EXAMPLES / 'dcache.py'}:size=16,line=8,ways=2")
    assert result["loads"] == {"accesses": 6, "misses": 4}
    assert [site["pc"] // 8 for site in result["worst"]] == [0, 1, 3, 5]
