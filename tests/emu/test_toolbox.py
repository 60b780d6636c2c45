import pytest

import emu
from emu.toolbox import make_tools

SOURCE = """
from __future__ import annotations
from emu import Tool

class Base(Tool):
    pass

class Mine(Base):
    def __init__(self, name: str, top: int | None = None, share=0.5, loud: bool = False):
        self.options = (name, top, share, loud)
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    return tmp_path / "mine.py"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("name=7", ("7", None, 0.5, False)),
        ("name=a=b:c.py, top=0x10 ,share=1,loud", ("a=b:c.py", 16, 1.0, True)),
        ("name=,top=007,loud=No,", ("", 7, 0.5, False)),
    ],
)
def test_options_take_their_parameters_types(path, options, expected):
    assert make_tools([f"{path}:{options}"])["mine"].options == expected


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("name=x,tpo=1", "did you mean 'top'"),
        ("name=x,top=many", "top is int"),
        ("name=x,top", "needs a value"),
        ("top=1", "name is required"),
    ],
)
def test_bad_options(path, options, words):
    with pytest.raises(emu.UsageError, match=words):
        make_tools([f"{path}:{options}"])


def test_a_mistyped_tool_suggests_the_nearest():
    with pytest.raises(emu.UsageError, match="did you mean 'inscount'"):
        make_tools(["inscont"])


def test_a_file_needs_one_tool(tmp_path):
    (tmp_path / "none.py").write_text("from emu import Tool\n")
    with pytest.raises(emu.ToolError, match="has none"):
        make_tools([tmp_path / "none.py"])


def test_one_tool_twice():
    assert list(make_tools(["inscount", "inscount"])) == ["inscount", "inscount#2"]


@pytest.mark.parametrize("target", ["their_tools", "their_tools:Mine"])
def test_another_package_adds_a_tool(tmp_path, monkeypatch, target):
    (tmp_path / "their_tools.py").write_text(SOURCE)
    (info := tmp_path / "theirs-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: theirs\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[emu.tools]\ntheirs = {target}\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert make_tools(["theirs:name=x"])["theirs"].options[0] == "x"


def test_a_syntax_error_names_its_line(path):
    path.write_text("import emu\nclass Mine(emu.Tool)\n")
    with pytest.raises(emu.ToolError, match=r"mine\.py:2: SyntaxError"):
        make_tools([path])


def test_one_tool_needs_no_list():
    assert list(make_tools("inscount")) == ["inscount"]
