"""Global data and externs in guest memory."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from emu.ebpf.runtime.linux import Linux
from emu.ebpf.runtime.memory import Memory, Space
from emu.ebpf.runtime.values import Missing
from emu.errors import InputError, unknown_name
from emu.loaders.bpf.specs import ARENA_SECTIONS, PAGE, BpfObject, Extern

ROOT_CGROUP = 1


class _Global(NamedTuple):
    storage: memoryview
    type_id: int


class Models(Protocol):
    def has(self, name: str) -> bool: ...

    def is_mocked(self, name: str) -> bool: ...


class Data:
    def __init__(self, memory: Memory, source: BpfObject, linux: Linux, models: Models) -> None:
        self.memory, self._btf, self._linux, self._models = memory, source.btf, linux, models
        self.sections: dict[str, Space] = {}
        self.variables: dict[str, _Global] = {}
        self.addresses: dict[str, int] = {}  # of each section, as the code sees it
        for section in source.data:
            label = f"the data section {section.name}"
            if 0 < len(section.variables) <= 4:
                label += f" ({', '.join(variable.name for variable in section.variables)})"
            padding = -section.size % PAGE if section.name in ARENA_SECTIONS else 0
            space = memory.allocate(label, section.size + padding, writable=section.writable)
            space.storage[: len(section.data)] = section.data
            self.sections[section.name], self.addresses[section.name] = space, space.first
            for name, offset, size, type_id in section.variables:
                self.variables[name] = _Global(space.storage[offset : offset + size], type_id)
        self._externs = {extern.name: extern for extern in source.externs}
        self._extern_spaces = {extern.name: self._place(extern) for extern in source.externs}
        self._given: set[str] = set()

    def extern_address(self, name: str) -> int | None:
        """0 for a weak symbol that is absent, and None for a value that only the user knows."""
        extern, address = self._externs[name], self._extern_spaces[name].first
        if _is_symbol(extern):
            return address if not extern.weak or self._is_known(extern) else 0
        return address if extern.weak or self._is_known(extern) else None

    def guesses(self) -> Iterator[str]:
        """A sentence for each weak extern that is taken to be absent, for want of an answer."""
        for name, extern in self._externs.items():
            if extern.weak and not self._linux.has_old_rules and self._is_known(extern) is None:
                if _is_symbol(extern):
                    yield f"the weak symbol {name} is taken to be absent; --btf or --set can tell"
                else:
                    yield f"the config has no {name}, so it is 0; --kconfig or --set can give it"

    def _is_known(self, extern: Extern) -> bool | None:
        if extern.name in self._given or self._models.is_mocked(extern.name):
            return True
        if _is_symbol(extern):
            return self._linux.has(extern, self._btf, self._models.has)
        return extern.name in self._linux.options or None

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
            if not _is_symbol(extern) and (value := self._linux.options.get(extern.name)):
                from emu.loaders.bpf.kconfig import encode_option

                of = self._btf.resolve(extern.type_id) if self._btf and extern.type_id else None
                space.storage[:size] = encode_option(extern.name, value, of, size)
            type_id = extern.type_id if extern.size else 0
            self.variables[extern.name] = _Global(space.storage[:size], type_id)
        return space


def _is_symbol(extern: Extern) -> bool:
    return extern.is_function or extern.section == ".ksyms"
