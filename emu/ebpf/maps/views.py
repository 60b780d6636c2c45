"""`session.maps`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from emu.files import StrPath, open_output, read_bytes

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine


class Maps:
    def __init__(self, machine: BpfMachine) -> None:
        self._machine = machine

    def load(self, path: StrPath) -> None:
        for name, entries in json.loads(read_bytes(path)).items():
            for entry in entries:
                key, value = bytes.fromhex(entry["key"]), bytes.fromhex(entry["value"])
                self._machine.do(
                    {
                        "do": "map",
                        "action": "update",
                        "name": name,
                        "keys": key,
                        "values": value,
                        "flags": 0,
                    }
                )

    def save(self, path: StrPath) -> None:
        dumps = {
            name: [{"key": k.hex(), "value": v.hex()} for k, v in sorted(map_.entries())]
            for name, map_ in self._machine.map_table.by_name.items()
            if map_.kind.is_dumped
        }
        with open_output(path) as file:
            json.dump(dumps, file)
