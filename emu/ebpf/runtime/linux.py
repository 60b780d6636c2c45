"""The kernel that emu models, whatever the host is: Linux 7.3, with the user's types and config."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from emu.ebpf.runtime import cells
from emu.loaders.bpf.specs import Extern

if TYPE_CHECKING:
    from emu.loaders.btf.reader import Btf

REVISION = 2  # of emu's rules for eBPF, which a trace names

# libbpf makes these up, beside the options of the config.
_FACTS = {"LINUX_HAS_BPF_COOKIE": "1", "LINUX_HAS_SYSCALL_WRAPPER": "1"}
_KFUNC_PREFIXES = ("bpf_", "scx_bpf_")  # the distribution's list of these is whole


class Linux:
    """`btf` is what CO-RE relocates against, in place of each program's own types."""

    is_constant = True
    has_old_rules = False  # see `OldLinux`
    guards_map_fields = True  # else those with no model are 0, as in a trace of revision 1
    version = 7, 3
    max_frames = cells.MAX_CALL_FRAMES

    def __init__(self, btf: Btf | None = None, config: Mapping[str, str] | None = None) -> None:
        self.btf, self._config = btf, config

    @cached_property
    def options(self) -> Mapping[str, str]:
        """As a config file spells them. One that is not set is empty."""
        from emu.ebpf.runtime.distribution import CONFIG

        version = str(self.version[0] << 16 | self.version[1] << 8)
        return {**(self._config or CONFIG), **_FACTS, "LINUX_KERNEL_VERSION": version}

    @property
    def hz(self) -> int:
        given = (self._config or {}).get("CONFIG_HZ", "")
        return int(given) if given.isdigit() else 250

    def model_name(self, callee: str) -> str:
        """A kfunc may be declared under several names, such as `bpf_throw___old`."""
        return callee.partition("___")[0]

    def has(self, extern: Extern, own: Btf | None, has_model: Callable[[str], bool]) -> bool | None:
        """Whether a kfunc or ksym exists; None where only the kernel's symbol table could say."""
        from emu.ebpf.runtime.distribution import SYMBOLS

        name = self.model_name(extern.name)
        if self.btf and own and extern.type_id and own.resolve(extern.type_id).id:
            return _has_type(self.btf, name, own, extern)
        if self.btf and extern.is_function:
            return name in self.btf.ids_by_name
        if name in SYMBOLS or (self.btf and name in self.btf.ids_by_name):
            return True
        return False if extern.is_function and name.startswith(_KFUNC_PREFIXES) else None


class OldLinux(Linux):
    """What emu 0.1.0 modelled, for its traces. Its frames had one size, its maps no fields, it had
    no arenas or allocated objects, and `--type` overrode a section's name."""

    has_old_rules = True
    version = 6, 12
    max_frames = 8
    _ADDED_SINCE = (
        *("__bpf_trap", "bpf_throw", "bpf_obj_", "bpf_percpu_obj_", "bpf_refcount_", "bpf_list_"),
        *("bpf_rbtree_", "bpf_arena_", "bpf_iter_bits_", "bpf_cpumask_", "bpf_wq_", "bpf_res_"),
        *("bpf_task_work_", "bpf_map_sum_elem_count"),
    )

    def __init__(self, btf: Btf | None) -> None:
        super().__init__(btf, {"CONFIG_HZ": "250"})

    def model_name(self, callee: str) -> str:
        return "" if callee.startswith(self._ADDED_SINCE) else callee

    def has(self, extern: Extern, own: Btf | None, has_model: Callable[[str], bool]) -> bool:
        return extern.is_function and has_model(extern.name)


def _has_type(kernel: Btf, name: str, own: Btf, extern: Extern) -> bool:
    """As for libbpf, a function whose parameters are of other kinds is another function."""
    from emu.loaders.btf.types import Kind
    from emu.loaders.core.match import Matcher

    found = kernel.find(name, Kind.FUNC if extern.is_function else Kind.VAR)
    if found is None or not extern.is_function:
        return found is not None
    return Matcher(own, kernel).compatible(own[extern.type_id].target, found.target)
