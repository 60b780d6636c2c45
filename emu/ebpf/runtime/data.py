"""Global data and externs in guest memory."""

from collections.abc import Callable
from typing import NamedTuple

from emu.ebpf.runtime.memory import Memory, Space
from emu.ebpf.runtime.values import Missing
from emu.errors import InputError, unknown_name
from emu.loaders.bpf.specs import BpfObject, Extern

# The machine that emu models, whatever the host is.
KCONFIG = {
    "LINUX_KERNEL_VERSION": 6 << 16 | 12 << 8,
    "LINUX_HAS_BPF_COOKIE": 1,
    "LINUX_HAS_SYSCALL_WRAPPER": 1,
    "CONFIG_HZ": 250,
}


ROOT_CGROUP = 1


class _Global(NamedTuple):
    storage: memoryview
    type_id: int


class Data:
    def __init__(self, memory: Memory, source: BpfObject, has_kfunc: Callable[[str], bool]) -> None:
        self.memory, self._has_kfunc = memory, has_kfunc
        self.sections: dict[str, Space] = {}
        self.variables: dict[str, _Global] = {}
        for section in source.data:
            label = f"the data section {section.name}"
            if 0 < len(section.variables) <= 4:
                label += f" ({', '.join(variable.name for variable in section.variables)})"
            space = memory.allocate(label, section.size, writable=section.writable)
            space.storage[: len(section.data)] = section.data
            self.sections[section.name] = space
            for name, offset, size, type_id in section.variables:
                self.variables[name] = _Global(space.storage[offset : offset + size], type_id)
        self._externs = {extern.name: extern for extern in source.externs}
        self._extern_spaces = {extern.name: self._place(extern) for extern in source.externs}
        self._given: set[str] = set()

    def extern_address(self, name: str) -> int | None:
        """0 for a weak symbol that is absent, and None for a value that only the user knows."""
        extern, address = self._externs[name], self._extern_spaces[name].first
        if extern.is_function:
            return address if not extern.weak or self._has_kfunc(name) else 0
        if name in self._given or name in KCONFIG:
            return address
        if extern.section == ".ksyms":
            return 0 if extern.weak else address
        return address if extern.weak else None

    def store(self, name: str, value: bytes) -> bool:
        """Constants too, as a loader would. True if an extern has gained its first value."""
        storage = self.find(name).storage
        if len(value) != len(storage):
            raise InputError(f"global {name} has {len(storage)} bytes, not {len(value)}")
        storage[:] = value
        if is_new := name in self._externs and name not in self._given:
            self._given.add(name)
        return is_new

    def find(self, name: str) -> _Global:
        if name not in self.variables:
            raise Missing(unknown_name("global", name, self.variables))
        return self.variables[name]

    def _place(self, extern: Extern) -> Space:
        size = 0 if extern.is_function else extern.size or 8
        space = self.memory.allocate(f"the extern {extern.name}", size, writable=False)
        if size:
            value = KCONFIG.get(extern.name, 0) & (1 << 8 * size) - 1
            space.storage[:size] = value.to_bytes(size, "little")
            type_id = extern.type_id if extern.size else 0
            self.variables[extern.name] = _Global(space.storage[:size], type_id)
        return space
