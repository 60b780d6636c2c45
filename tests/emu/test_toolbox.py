import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import emu
from emu import hints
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


TYPED = """
{future}
import enum, ipaddress, os, typing
from typing import TYPE_CHECKING, Annotated, Any, Literal, NewType, Optional, Union
from collections.abc import Sequence
from pathlib import Path
from emu import Tool

Colour = enum.Enum("Colour", {{"RED": 1, "DARK_BLUE": "navy"}})
Port = NewType("Port", int)

class Typed(Tool):
    def __init__(self, it{declared}, loud: bool = False, unseen: "Unimported" = None):
        self.it, self.loud = it, loud
"""


@pytest.fixture(params=["", "from __future__ import annotations"], ids=["eager", "postponed"])
def typed(request, tmp_path):
    def make(declared, options):
        (tmp_path / "typed.py").write_text(TYPED.format(future=request.param, declared=declared))
        return make_tools([f"{tmp_path / 'typed.py'}:{options}"])["typed"]

    return make


@pytest.mark.parametrize(
    ("declared", "options", "shown"),
    [
        (": list[int]", "it=3", "[3]"),
        (": list[int]", "it=3,0x10,-1,loud,it=4", "[3, 16, -1, 4]"),
        (": list[str]", "it=", "[]"),
        (": typing.List[float] | None = None", "it=1,2.5", "[1.0, 2.5]"),
        (": Sequence[int | str]", "it=1,b", "[1, 'b']"),
        (": tuple[int, ...]", "it=1,2", "(1, 2)"),
        (": tuple[str, int]", "it=1,2", "('1', 2)"),
        (": frozenset[int]", "it=1,1", "frozenset({1})"),
        (": set", "it=a", "{'a'}"),
        (": int | list[int]", "it=1", "1"),
        (": int | list[int]", "it=1,2", "[1, 2]"),
        (": int | str", "it=abc", "'abc'"),
        (": int | str", "it=12", "12"),
        (": Union[None, int, float]", "it=1.5", "1.5"),
        (": Optional[int] = 3", "it=None", "None"),
        (": None | str = 'a'", "it=none", "'none'"),
        (": bool | None = None", "it", "True"),
        (": Literal['a', 2]", "it=2", "2"),
        (": Colour", "it=dark_blue", "<Colour.DARK_BLUE: 'navy'>"),
        (": list[Colour]", "it=1,navy", "[<Colour.RED: 1>, <Colour.DARK_BLUE: 'navy'>]"),
        (": Path | None = None", "it=7", "PosixPath('7')"),
        (": os.PathLike[str]", "it=7", "PosixPath('7')"),
        (": Annotated[Port, 'tcp']", "it=0x50", "80"),
        (": ipaddress.IPv4Address", "it=10.0.0.1", "IPv4Address('10.0.0.1')"),
        (": bytes", "it=ab", "b'ab'"),
        (": float = 1", "it=2", "2.0"),
        (": int", "it=1,it=2", "2"),
        (": Any = 'a'", "it=2", "'2'"),
        (": 'Unimported' = 0.5", "it=2", "2.0"),
        ("=(1.5,)", "it=1,2", "(1.0, 2.0)"),
        ("=Colour.RED", "it=DARK_BLUE", "<Colour.DARK_BLUE: 'navy'>"),
        ("=None", "it=0x10", "16"),
        ("", "it=x1", "'x1'"),
    ],
)
def test_each_kind_of_hint(typed, declared, options, shown):
    tool = typed(declared, options)
    assert (repr(tool.it), tool.loud) == (shown, "loud" in options)


@pytest.mark.parametrize(
    ("declared", "options", "words"),
    [
        (": list[int]", "it=1,x", "it is list[int], not '1,x'"),
        (": list[int]", "it=1,lod=1", "did you mean 'loud'"),
        (": tuple[int, int]", "it=1", "it is tuple[int, int], not '1'"),
        (": int", "it=1,2", "no option named '2'"),
        (": float | None", "it=x", "it is float or None, not 'x'"),
        (": Literal['a', 'b']", "it=c", "it is one of a, b, not 'c'"),
        (": Colour", "it=green", "it is one of RED, DARK_BLUE, not 'green'"),
        (": dict[str, int]", "it=a", "it is dict[str, int], not 'a'"),
    ],
)
def test_a_value_that_does_not_fit_its_hint(typed, declared, options, words):
    with pytest.raises(emu.UsageError, match=re.escape(words)):
        typed(declared, options)


@given(st.lists(st.integers(), min_size=1), st.sampled_from([str, hex]))
def test_any_list_of_numbers_comes_back(numbers, spell):
    assert hints.convert([*map(spell, numbers)], list[int]) == numbers


@pytest.mark.parametrize(
    ("options", "remap", "top"),
    [
        ("remap=a,b=/c", None, None),
        ("remap=/x=/a,b c,top=3", "/a,b c", 3),
        ('remap="/x=/a,top=3,libraries"', "/a,top=3,libraries", 20),
        ("top=3, remap = '/x=/a,b=c' ", "/a,b=c", 3),
        ("remap=/x=/a,librarys", None, None),
    ],
)
def test_a_comma_in_a_value(options, remap, top):
    if remap is None:
        with pytest.raises(emu.UsageError, match="for a comma in a value, write remap="):
            make_tools(f"coverage:{options}")
    else:
        tool = make_tools(f"coverage:{options}")["coverage"]
        assert (tool.remapped("/x"), tool.top) == (remap, top)
