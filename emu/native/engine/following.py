"""Attaching the hooks that follow the guest from block to block."""

import os
from collections.abc import Callable
from functools import cache

from emu.jit.language.raw import address_of
from emu.native.arch.cpu import Hook
from emu.native.arch.trimming import Trimming
from emu.native.engine.hooks.base import on_tlb_fill
from emu.native.engine.hooks.blocks import on_block, on_translation
from emu.native.engine.hooks.heat import COUNTERS, on_trimmed_block
from emu.native.engine.processor import Processor

CAN_TRIM = os.uname().machine == "x86_64"  # only that build's structures are known
HOT = 1 << 12  # calls of the hook, which cost about as much as reworking a translation


def follow_blocks(processor: Processor) -> None:
    processor.add_hook(Hook.TLB_FILL, on_tlb_fill)
    processor.add_hook(Hook.TRANSLATION, on_translation)
    processor.add_hook(Hook.BLOCK, on_trimmed_block if CAN_TRIM else on_block)
    if CAN_TRIM:
        _trim(processor)


def _trim(processor: Processor) -> None:
    state, cpu, keep = processor.state, processor.cpu, processor.arena.keep
    trimming, counters = Trimming(cpu), bytearray(2 * COUNTERS)

    @cache
    def shortcuts() -> Callable[[int, int], int]:
        from emu.native.engine.shortcuts import Shortcuts

        return Shortcuts(processor, trimming).build_in

    keep(counters)
    state.heat, state.hot = address_of(counters), HOT * trimming.is_near(address_of(state))
    state.check_exit = trimming.trimmer.check_exit
    state.start_over = cpu.function("cpu_loop_exit_noexc")
    state.build_in = keep(lambda translation, record: shortcuts()(translation, record))
