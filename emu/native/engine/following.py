"""Attaching the hooks that follow the guest from block to block."""

from emu.native.arch.cpu import Hook
from emu.native.engine.hooks.base import on_tlb_fill
from emu.native.engine.hooks.blocks import on_block, on_translation
from emu.native.engine.processor import Processor


def follow_blocks(processor: Processor) -> None:
    processor.add_hook(Hook.TLB_FILL, on_tlb_fill)
    processor.add_hook(Hook.TRANSLATION, on_translation)
    processor.add_hook(Hook.BLOCK, on_block)
