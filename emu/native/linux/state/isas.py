"""Instruction sets by name."""

from functools import cache

from emu.native.arch.isa import Isa
from emu.native.arch.x86_64.borrowing.host import host_can_lend


def isa_named(name: str, borrows: bool = True) -> Isa:
    """One that `borrows` has the host's processor run some instructions, if that can."""
    return _isa(name, borrows and host_can_lend())


@cache
def _isa(name: str, borrows: bool) -> Isa:
    """Only the one that is wanted is imported, since each brings a decoder."""
    if name == "x86-64":
        from emu.native.arch.x86_64.isa import X86

        return X86(borrows)
    from emu.native.arch.aarch64.isa import AArch64

    return AArch64()
