import os

import pytest

import emu
from emu import files
from emu.terminal import printable


def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path):
    (path := tmp_path / "out").write_text("old")
    with pytest.raises(KeyError), files.open_output(path) as file:
        file.write("new")
        raise KeyError
    assert (path.read_text(), os.listdir(tmp_path)) == ("old", ["out"])


def test_success_keeps_the_link_and_the_mode(tmp_path):
    (path := tmp_path / "out").write_text("old")
    path.chmod(0o640)
    (link := tmp_path / "link").symlink_to(path)
    with files.open_output(link) as file:
        file.write("new")
    assert (path.read_text(), link.is_symlink(), path.stat().st_mode & 0o777) == (
        "new",
        True,
        0o640,
    )


def test_an_input_is_no_output_under_any_name(tmp_path):
    (path := tmp_path / "in").write_text("data")
    os.link(path, tmp_path / "other")
    with files.protecting([path]), pytest.raises(emu.UsageError, match="is an input too"):
        files.check_output(tmp_path / "other")


def test_an_endless_file_is_refused():
    with pytest.raises(emu.InputError, match="limit of 1 MiB"):
        files.read_bytes("/dev/zero", 1 << 20)


def test_terminal_controls_stay_text():
    assert printable("a\x1b[2J\r\u202eé\n\t") == "a\\x1b[2J\\r\\u202eé\n\t"
