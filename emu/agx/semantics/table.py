"""Every meaning. A mnemonic that is neither here nor control flow has none, and faults."""

from emu.agx.semantics import across, choices, floats, integers, matrices, memory, packing
from emu.agx.semantics.operands import COMPUTES

__all__ = ["COMPUTES", "across", "choices", "floats", "integers", "matrices", "memory", "packing"]
