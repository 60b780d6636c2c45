"""LLVM assembly to machine code for this processor."""

from functools import cache
from typing import Any

import llvmlite.binding as llvm

from emu.jit.machine.cache import processor
from emu.jit.machine.linker import link


def build(text: str, level: int) -> tuple[bytes, dict[str, int], dict[str, int]]:
    """Level 0 runs no optimiser, and level 3 also unrolls and vectorises loops."""
    machine = _machine(min(level, 2))
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        if level:
            tuning = llvm.create_pipeline_tuning_options(speed_level=min(level, 2))
            tuning.loop_unrolling = tuning.loop_vectorization = level > 2
            tuning.slp_vectorization = False
            builder = llvm.create_pass_builder(machine, tuning)
            passes = builder.getModulePassManager()
            passes.run(module, builder)
            # llvmlite's own way of freeing it is hidden by the order of its base classes.
            llvm.newpassmanagers.NewPassManager._dispose(passes)
            passes.detach()
        return link(bytes(machine.emit_object(module)))


@cache
def _machine(level: int) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    isa = llvm.get_default_triple().partition("-")[0]
    features = llvm.get_host_cpu_features().flatten() if processor() else ""
    return llvm.Target.from_triple(f"{isa}-unknown-linux-gnu").create_target_machine(
        features=features, opt=level, reloc="pic", codemodel="small"
    )
