"""Compiled code on disk only ever saves time."""

import os
import stat
import subprocess
import sys

import pytest

from emu import jit
from emu.jit import units
from emu.jit.machine import cache

PROGRAM = """
import sys
from emu import jit

STEP = {step}

class Box(jit.Record):
    value: jit.{width}

@jit.compiled
def inner(n: int) -> int:
    return n {operator} STEP

@jit.compiled
def outer(box: Box) -> int:
    box.value = inner(300)
    return box.value

print(jit.native(outer)(Box()), "llvmlite" in sys.modules)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "emu"


@pytest.fixture
def start(tmp_path, folder):
    def started(step=1, width="u32", operator="+"):
        script = tmp_path / "program.py"
        if (text := PROGRAM.format(**locals())) != (script.exists() and script.read_text()):
            script.write_text(text)
        return subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, text=True)

    return started


def printed(process):
    return process.communicate()[0].strip()


def test_racing_runs_agree_and_the_next_needs_no_compiler(start, folder):
    assert {printed(process).split()[0] for process in [start(), start(), start()]} == {"301"}
    assert printed(start()) == "301 False"
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())]
    assert modes == [0o700, 0o600]


def test_a_change_to_anything_that_it_uses_is_seen(start):
    assert printed(start()) == "301 True"
    assert printed(start(step=2)) == "302 True"
    assert printed(start(step=2, operator="-")) == "298 True"
    assert printed(start(step=2, operator="-", width="u8")) == "42 True"


@pytest.mark.parametrize(
    "damage", [lambda d: d[:-1], lambda d: b"", lambda d: d[:9] + b"x" + d[10:]]
)
def test_a_damaged_file_is_a_miss(folder, damage):
    cache.write("key", (1, b"code"))
    assert cache.read("key") == (1, b"code")
    (folder / "key").write_bytes(damage((folder / "key").read_bytes()))
    assert cache.read("key") is None


def test_a_file_under_another_name_is_a_miss(folder):
    cache.write("key", 1)
    (folder / "key").rename(folder / "other")
    assert cache.read("other") is None


def test_a_folder_that_others_can_write_is_not_used(folder):
    cache.write("key", 1)
    folder.chmod(0o777)
    cache.write("more", 2)
    assert (cache.read("key"), os.listdir(folder)) == (None, ["key"])


def test_a_folder_that_cannot_be_made_costs_only_a_compile(start, folder):
    folder.parent.write_text("a file")
    assert printed(start()) == "301 True"


def test_the_files_used_least_lately_are_dropped(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 2 * 4096)
    for age, key in enumerate("abc"):
        cache.write(key, 1)
        os.utime(folder / key, (1000 - age, 1000))
    monkeypatch.setattr(cache, "_PRUNE_ONE_IN", 1)
    cache.write("d", 1)
    assert sorted(os.listdir(folder)) == ["a", "d"]


def test_a_file_that_was_edited_since_it_was_loaded_is_refused(tmp_path, folder):
    path, names = tmp_path / "edited.py", {}
    text = "from emu import jit\n@jit.compiled\ndef f() -> int:\n    return 1\n"
    exec(compile(text, path, "exec"), names)
    path.write_text(text.replace("1", "2"))
    with pytest.raises(jit.CompileError, match="has changed since it was loaded"):
        jit.native(names["f"])


@jit.compiled
def triple(n: int) -> int:
    return 3 * n


def test_a_function_is_compiled_once_it_is_hot(folder):
    hot = jit.when_hot(triple)
    assert hot(1 << 70) == 3 << 70 and not units.is_ready(triple)
    while not triple.jit_code:
        assert hot(2) == 6
    with pytest.raises(OverflowError):
        hot(1 << 70)
