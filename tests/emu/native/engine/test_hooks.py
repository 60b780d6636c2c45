"""The machine code of the hooks."""

import llvmlite.binding as llvm
import pytest

from emu.jit import units
from emu.jit.compiler.unit import Unit
from emu.jit.language import runtime
from emu.jit.language.scope import Scope
from emu.jit.machine import backend
from emu.native.engine.hooks.blocks import on_block


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_the_hooks_link_on_either_host(machine, monkeypatch):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(f"{machine}-unknown-linux-gnu")
    maker = target.create_target_machine(opt=2, reloc="pic", codemodel="small")
    monkeypatch.setattr(backend, "_machine", lambda level: maker)
    unit = Unit(Scope(on_block, None, runtime, units.resolve), units.resolve)
    code, starts, words = backend.build(unit.translate(on_block, None, "words"), 3)
    assert 0 <= starts["entry"] < len(code) and words
