"""Instruction sets by name."""

from functools import cache

from emu.native.arch.isa import Isa


@cache
def isa_named(name: str) -> Isa:
    """Only the one that is wanted is imported, since each brings a decoder."""
    if name == "x86-64":
        from emu.native.arch.x86_64.isa import X86

        return X86()
    from emu.native.arch.aarch64.isa import AArch64

    return AArch64()
