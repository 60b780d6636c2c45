"""`session.globals`."""

from collections.abc import Iterator, MutableMapping
from typing import Any

from emu.ebpf.api import steps
from emu.ebpf.api.steps import Do
from emu.ebpf.runtime.programs import LoadedProgram
from emu.ebpf.runtime.values import Codec
from emu.errors import UsageError


class Globals(MutableMapping[str, Any]):
    """Variables by name, typed by BTF. A name may go on into a field: `config.port`, `table[3]`."""

    def __init__(self, program: LoadedProgram, do: Do) -> None:
        self.program, self._data, self._do = program, program.data, do

    def __getitem__(self, path: str) -> Any:
        _, field, storage, codec = self._split(path)
        return codec.decode_field(bytes(storage), field)

    def shown(self, name: str) -> Any:
        *_, storage, codec = self._split(name)
        return codec.shown(bytes(storage))

    def __setitem__(self, path: str, value: object) -> None:
        name, field, storage, codec = self._split(path)
        data = codec.encode_field(bytes(storage), field, value)
        self._do(steps.SetGlobal(name=name, value=data))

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
        codec = Codec(self.program.btf, type_id, len(storage), f"global {name}")
        return name, path[end:].removeprefix("."), storage, codec
