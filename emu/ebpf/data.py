"""Global data and externs in guest memory, and `session.globals`."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from typing import TYPE_CHECKING, Any, NamedTuple

from emu.ebpf.maps.view import Missing
from emu.ebpf.memory import Space
from emu.ebpf.values import Codec
from emu.errors import InputError, UsageError, unknown_name
from emu.loaders.bpf.specs import Extern

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine

# The machine that emu models, whatever the host is.
KCONFIG = {
    "LINUX_KERNEL_VERSION": 6 << 16 | 12 << 8,
    "LINUX_HAS_BPF_COOKIE": 1,
    "LINUX_HAS_SYSCALL_WRAPPER": 1,
    "CONFIG_HZ": 250,
}


class _Global(NamedTuple):
    storage: memoryview
    type_id: int


class Data:
    def __init__(self, machine: BpfMachine) -> None:
        self._machine, source = machine, machine.program.source
        self.sections: dict[str, Space] = {}
        self.variables: dict[str, _Global] = {}
        for section in source.data:
            label = f"the data section {section.name}"
            if 0 < len(section.variables) <= 4:
                label += f" ({', '.join(variable.name for variable in section.variables)})"
            space = machine.memory.allocate(label, section.size, writable=section.writable)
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
            return address if not extern.weak or self._machine.helpers.has(name) else 0
        if name in self._given or name in KCONFIG:
            return address
        if extern.section == ".ksyms":
            return 0 if extern.weak else address
        return address if extern.weak else None

    def store(self, name: str, value: bytes) -> None:
        """Constants too: a loader sets those before the program is sealed."""
        storage = self.find(name).storage
        if len(value) != len(storage):
            raise InputError(f"global {name} has {len(storage)} bytes, not {len(value)}")
        storage[:] = value
        if name in self._externs and name not in self._given:
            self._given.add(name)
            self._machine.relink()

    def find(self, name: str) -> _Global:
        if name not in self.variables:
            raise Missing(unknown_name("global", name, self.variables))
        return self.variables[name]

    def _place(self, extern: Extern) -> Space:
        size = 0 if extern.is_function else extern.size or 8
        space = self._machine.memory.allocate(f"the extern {extern.name}", size, writable=False)
        if size:
            value = KCONFIG.get(extern.name, 0) & (1 << 8 * size) - 1
            space.storage[:size] = value.to_bytes(size, "little")
            type_id = extern.type_id if extern.size else 0
            self.variables[extern.name] = _Global(space.storage[:size], type_id)
        return space


class Globals(MutableMapping[str, Any]):
    """Variables by name, typed by BTF. A name may go on into a field: `config.port`, `table[3]`."""

    def __init__(self, machine: BpfMachine) -> None:
        self._machine, self._data = machine, machine.data

    def __getitem__(self, path: str) -> Any:
        _, field, storage, codec = self._split(path)
        return codec.decode_field(bytes(storage), field)

    def __setitem__(self, path: str, value: object) -> None:
        name, field, storage, codec = self._split(path)
        data = codec.encode_field(bytes(storage), field, value)
        self._machine.do({"do": "global", "name": name, "value": data})

    def __delitem__(self, path: str) -> None:
        raise UsageError(f"global {path} can be set, but not deleted")

    def __repr__(self) -> str:
        return f"<globals {', '.join(self)}>"

    def __contains__(self, name: object) -> bool:
        return name in self._data.variables

    def __iter__(self) -> Iterator[str]:
        return iter(self._data.variables)

    def __len__(self) -> int:
        return len(self._data.variables)

    def _split(self, path: str) -> tuple[str, str, memoryview, Codec]:
        # A function's static variable has a dot in its own name, so the longest name wins.
        cuts = [n for n, letter in enumerate(path + ".") if letter in ".["]
        end = next((n for n in reversed(cuts) if path[:n] in self), cuts[0])
        storage, type_id = self._data.find(name := path[:end])
        codec = Codec(self._machine.program.source.btf, type_id, len(storage), f"global {name}")
        return name, path[end:].removeprefix("."), storage, codec
