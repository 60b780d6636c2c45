"""Scopes and variables as an editor unfolds them. The numbers hold until the cursor moves."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from typing import Any

from emu.debug.cursor import Cursor
from emu.debug.data.values import Value
from emu.debug.frontends import wording
from emu.errors import Error, UsageError

Data = dict[str, Any]
MAX_CHILDREN = 1000


class Tree:
    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._branches: list[Callable[[], Iterable[Data]]] = []
        self._values: dict[tuple[int, str], Value] = {}  # by their parent's number and their name
        self._parent = 0

    def scopes(self, frame: int) -> list[Data]:
        cursor = self._cursor
        scopes: dict[str, Callable[[], Iterable[Data]]] = {
            "Locals": lambda: (self.node(v.name, v) for v in cursor.variables(frame)),
            "Registers": self._registers,
        }
        if cursor.globals():
            scopes["Globals"] = lambda: (self.node(v.name, v) for v in cursor.globals())
        if cursor.packet is not None:
            scopes["Packet"] = lambda: (
                self._row(*row) for row in wording.dump(cursor.packet or b"")
            )
        if cursor.map_names:
            scopes["Maps"] = lambda: (
                self._row(n, "", partial(self._map, n)) for n in cursor.map_names
            )
        return [
            {"name": name, "variablesReference": self._add(branch), "expensive": name == "Maps"}
            for name, branch in scopes.items()
        ]

    def children(self, number: int) -> list[Data]:
        if not 0 < number <= len(self._branches):
            raise UsageError("that variable has expired")
        self._parent = number
        found = list(islice(self._branches[number - 1](), MAX_CHILDREN + 1))
        self._parent = 0
        return found[:MAX_CHILDREN] + [self._row("...", "and more")] * (len(found) > MAX_CHILDREN)

    def node(self, name: str, value: Value) -> Data:
        self._values[self._parent, name] = value
        has_parts = value.type.sort in ("struct", "array")
        if value.type.sort == "pointer":
            try:
                has_parts = bool(int(value) and value.type.target.size)
            except Error:
                has_parts = False
        row = self._row(
            name, wording.value(value), partial(self._parts, value) if has_parts else None
        )
        memory = {} if value.address is None else {"memoryReference": hex(value.address)}
        return row | {"type": value.type.name} | memory

    def value(self, parent: int, name: str) -> Value:
        if (parent, name) not in self._values:
            raise UsageError(f"{name} is no variable")
        return self._values[parent, name]

    def _add(self, branch: Callable[[], Iterable[Data]]) -> int:
        self._branches.append(branch)
        return len(self._branches)

    def _row(
        self, name: str, text: str, branch: Callable[[], Iterable[Data]] | None = None
    ) -> Data:
        return {
            "name": name,
            "value": text,
            "variablesReference": self._add(branch) if branch else 0,
        }

    def _parts(self, value: Value) -> Iterable[Data]:
        if value.type.sort == "pointer" and (value := value.element(0)).type.sort != "struct":
            return [self.node("*", value)]
        return (self.node(name, part) for name, part in value.parts())

    def _registers(self) -> Iterable[Data]:
        cursor = self._cursor
        if cursor.images[0].architecture.lanes > 1:
            yield self._row("mask", f"{cursor.state.active_mask:#010x}")
        for name in cursor.registers:
            self._values[self._parent, name] = cursor.state.register_value(name)
            yield self._row(name, wording.lanes(cursor, name))

    def _map(self, name: str) -> Iterable[Data]:
        state = self._cursor.state
        if (keys := state.inspector.keys(name)) is None:
            return (self._row(*row) for row in wording.entries(self._cursor.map(name)))
        return (self.node(shown, state.entry(name, key)) for shown, key in keys)
