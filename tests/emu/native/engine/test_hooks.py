"""The machine code of the hooks, and its cache."""

import llvmlite.binding as llvm
import pytest

from emu.jit import backend as jit
from emu.native.engine.hooks import loader as hooks


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """Gives the folder that the cache is in, and the sources that were compiled."""
    compiled = []
    monkeypatch.setattr(hooks, "cache_from_source", lambda _: str(tmp_path / "cache" / "hooks.pyc"))
    monkeypatch.setattr(
        hooks, "_compile", lambda text: compiled.append(text) or (text.encode(), {})
    )
    return tmp_path / "cache", compiled


def test_code_is_compiled_again_only_if_its_source_or_file_changed(cache):
    folder, compiled = cache
    assert [hooks._cached(source)[0] for source in "aab"] == [b"a", b"a", b"b"]
    (saved,) = folder.iterdir()
    saved.write_bytes(saved.read_bytes().replace(b"b", b"c"))
    assert hooks._cached("b")[0] == b"b"
    assert compiled == ["a", "b", "b"]


def test_a_cache_that_cannot_be_written_is_done_without(cache):
    folder, compiled = cache
    folder.touch()
    assert [hooks._cached("a")[0] for _ in range(2)] == [b"a", b"a"]
    assert compiled == ["a", "a"]


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_the_hooks_need_no_relocation_on_either_host(machine, monkeypatch):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    monkeypatch.setattr(jit, "_target", lambda: llvm.Target.from_triple(f"{machine}-linux-gnu"))
    code, offsets = hooks._compile(hooks._source())
    assert 0 <= offsets["on_block"] < len(code)
