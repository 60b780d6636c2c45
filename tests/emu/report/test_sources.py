import os

import pytest

from emu import SourceLine
from emu.views import sources
from emu.views.sources import Sources


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "project" / "src").mkdir(parents=True)
    (tmp_path / "secret.c").write_text("secret\n")
    return tmp_path / "project"


def read(folder, name, line=1, text=""):
    found = Sources(folder and str(folder))
    found.add(SourceLine(name, line, text=text))
    return found.finish()[0]["lines"], " ".join(found.notes)


def test_no_file_is_read_without_a_folder(folder):
    secret = str(folder.parent / "secret.c")
    assert read(None, secret, 3, "\tint x;") == ({3: "    int x;"}, "")
    lines, notes = read(None, secret)
    assert lines == {}
    assert "--source" in notes


@pytest.mark.parametrize("name", ["src/a.c", "./src/a.c", "/build/tree/src/a.c", "../src/a.c"])
def test_the_longest_ending_of_the_path_wins(folder, name):
    (folder / "a.c").write_text("another\n")
    (folder / "src" / "a.c").write_text("one\ntwo\n")
    assert read(folder, name) == ({1: "one", 2: "two"}, "")


@pytest.mark.parametrize("data", [b"a\r\nb\r\n", b"\xef\xbb\xbfa\nb", b"a\f\nb\n"])
def test_files_as_editors_save_them(folder, data):
    (folder / "a.c").write_bytes(data)
    assert read(folder, "a.c", 2, "b") == ({1: "a", 2: "b"}, "")


@pytest.mark.parametrize(
    "name",
    ["../secret.c", "{outside}/secret.c", "link.c", "up/secret.c", ".env", "env.c", "pipe.c"],
)
def test_only_source_files_inside_the_folder_are_read(folder, name):
    (folder / ".env").write_text("secret\n")
    (folder / "env.c").symlink_to(".env")
    (folder / "link.c").symlink_to("../secret.c")
    (folder / "up").symlink_to("..")
    os.mkfifo(folder / "pipe.c")
    lines, notes = read(folder, name.format(outside=folder.parent))
    assert lines == {}
    assert "no source file" in notes


def test_names_that_no_file_has(folder):
    for name in ("", "a\0.c", "\udcff.c", "x" * 5000 + ".c", "a/" * 50_000):
        assert read(folder, name)[0] == {}


@pytest.mark.parametrize(("line", "text"), [(1, "old"), (2, "")])
def test_a_file_that_has_changed_is_left_out(folder, line, text):
    (folder / "a.c").write_text("new\n")
    lines, notes = read(folder, "a.c", line, text)
    assert "new" not in lines.values()
    assert notes == "a.c was left out: it is not the text that was compiled"


def test_limits(folder, monkeypatch):
    (folder / "a.c").write_bytes(b"x" * sources.MAX_SOURCE_BYTES)
    assert read(folder, "a.c")[0] == {1: "x" * sources.MAX_LINE_LENGTH}
    (folder / "b.c").write_bytes(b"x" * (sources.MAX_SOURCE_BYTES + 1))
    assert read(folder, "b.c") == ({}, "b.c was left out: larger than the limit of 2 MiB")
    monkeypatch.setattr(sources, "MAX_SOURCE_FILES", 0)
    assert read(folder, "a.c") == ({}, "a.c was left out: only 0 files are read")
