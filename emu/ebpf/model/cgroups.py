"""The tree of cgroups."""

from emu.ebpf.isa.integers import U32
from emu.ebpf.runtime.data import ROOT_CGROUP
from emu.jit import compiled


@compiled
def ancestor_of(cgroup: int, level: int) -> int:
    """Every cgroup but the root lies just below the root."""
    if level & U32 == 0:
        return ROOT_CGROUP
    return cgroup if level & U32 == 1 and cgroup != ROOT_CGROUP else 0
