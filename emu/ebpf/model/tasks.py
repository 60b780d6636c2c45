"""Tasks: what the id helpers answer, kept equal to a `struct task_struct`."""

from __future__ import annotations

from array import array
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

from emu.ebpf.model.memory import PAGE, KernelMemory, Side
from emu.ebpf.model.registers import syscall_register_layout
from emu.ebpf.model.symbols import Symbols
from emu.ebpf.model.types import Typed, Types, nested, steps_of
from emu.ebpf.model.values import Origin, Values, number_in, text_bytes
from emu.ebpf.runtime.data import ROOT_CGROUP
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import Memory
from emu.errors import InputError, UsageError, unknown_name
from emu.jit import Array, Record, compiled, u64

MAX_TASKS = 4096
COMM_BYTES = 16

_UNTYPED_TASK_BYTES = 4 * PAGE


class _Number(NamedTuple):
    default: int
    bits: int
    paths: str = ""  # where a task_struct has it; a path that the BTF lacks is left out


def _credentials(letter: str) -> str:
    kinds = ("", "e", "s", "fs")
    return " ".join(f"{c}.{k}{letter}id.val" for c in ("cred", "real_cred") for k in kinds)


_NUMBERS = {
    "pid": _Number(4242, 31, "pid thread_pid.numbers[0].nr"),
    "tgid": _Number(4242, 31, "tgid"),
    "uid": _Number(0, 32, _credentials("u")),
    "gid": _Number(0, 32, _credentials("g")),
    "cgroup_id": _Number(ROOT_CGROUP, 64, "cgroups.dfl_cgrp.kn.id"),
    # The inode numbers of Linux's first namespaces, and the device of their file system.
    "pid_ns": _Number(
        0xEFFFFFFC, 32, "thread_pid.numbers[0].ns.ns.inum nsproxy.pid_ns_for_children.ns.inum"
    ),
    "mnt_ns": _Number(0xF0000001, 32, "nsproxy.mnt_ns.ns.inum"),
    "net_ns": _Number(0xF0000000, 32, "nsproxy.net_ns.ns.inum"),
    "ns_dev": _Number(4, 32),
}
_LISTS = {
    "kernel_stack": [0xFFFFFFFF81800010, 0xFFFFFFFF81800120],
    "user_stack": [0x401010, 0x401120],
}
_PATHS = {name: number.paths.split() for name, number in _NUMBERS.items()} | {"comm": ["comm"]}
_NAMES = (*_NUMBERS, *_LISTS, "comm", "parent", "ppid", "vmas", "regs")


class Task(Record):
    """Its struct is made when its address is first wanted."""

    # Some of its facts, as the helpers give them.
    pid_tgid: u64
    uid_gid: u64
    cgroup_id: u64
    pid_ns: u64
    ns_dev: u64
    comm: bytes
    kernel_stack: Array[u64]
    user_stack: Array[u64]
    _address: u64

    def __init__(self, tasks: Tasks, parent: Task | None, **facts: int | str) -> None:
        self._tasks, self.parent = tasks, parent or self
        defaults = {name: number.default for name, number in _NUMBERS.items()}
        self.facts: dict[str, Any] = {**defaults, **_LISTS, "comm": "emu", **facts}
        self.vmas: list[tuple[range, int]] = []  # with the address of each vm_area_struct
        self.given: set[str] = set()  # the fields that the user has set
        self._leader: Task | None = None
        self._has_leader = False
        self._publish()

    @property
    @compiled
    def address(self) -> int:
        if not self._address:
            self._build_line()
        return self._address

    @cached_property
    def registers(self) -> int:
        """The address of the pt_regs that it entered the kernel with."""
        return self._tasks.kernel.allocate(self._tasks.types.architecture.size, Side.KERNEL)

    def line(self) -> list[Task]:
        """Itself, then its ancestors."""
        line = [self]
        while line[-1].parent is not line[-1]:
            line.append(line[-1].parent)
        return line

    def set_registers(self, fields: Mapping[str, Any], origin: Origin) -> None:
        layout = syscall_register_layout(self._tasks.types.architecture)
        out = self._tasks.memory.view(self.registers, layout.size)
        out[:] = bytes(layout.size)
        for path, value in fields.items():
            word = self._tasks.values.word(None, value, origin.into(path)._replace(side=Side.USER))
            layout[path].write(out, word)
            if layout[path].name == "arg0" and "x0" in layout.fields and "ret" not in fields:
                layout["x0"].write(out, word)

    def get(self, path: str) -> Any:
        first, *rest = steps_of(path)
        if first == "ppid" or (first == "parent" and rest):
            return self.parent.get(".".join(rest) or "tgid")
        if path in self.facts:
            return self.facts[path]
        return self._tasks.values.fetch(self._struct(), self._typed(first), path)

    def update(self, fields: Mapping[str, Any], origin: Origin) -> None:
        tree = nested(fields)
        self.given |= tree.keys()
        for one, other in (("pid", "tgid"), ("tgid", "pid")):
            if one in tree and other not in self.given:
                tree[other] = tree[one]
        for name, value in tree.items():
            self._set(name, value, origin.into(name))

    def _set(self, name: str, value: Any, origin: Origin) -> None:
        if name in _NUMBERS:
            self.facts[name] = _unsigned(value, _NUMBERS[name].bits, origin)
        elif name == "comm":
            text = value if isinstance(value, bytes) else text_bytes(str(value))
            self.facts[name] = text.partition(b"\0")[0][: COMM_BYTES - 1].decode(errors="ignore")
        elif name in _LISTS:
            self.facts[name] = [self._list_item(name, item, origin) for item in _listed(value)]
        elif name in ("ppid", "parent", "real_parent"):
            self._set_parent({"pid": value} if name == "ppid" else value, origin)
        elif name == "vmas":
            self.vmas = [self._vma(item, origin.into(n)) for n, item in enumerate(_listed(value))]
        elif name == "regs":
            self.set_registers(_fields(value, origin), origin)
        else:
            self._set_field(name, value, origin)
        self._publish()
        if self._address and name in _PATHS:
            self._mirror(dict.fromkeys(_PATHS[name], self.facts[name]))
            self._mirror_leader()

    def _mirror_leader(self) -> None:
        """A thread's leader is like it, but for its pid."""
        tasks, leader = self._tasks, self
        if self._has_leader and "group_leader" in self.given:
            return
        if self.facts["pid"] != self.facts["tgid"] and tasks.has_leaders and tasks.type:
            leader = self._leader = self._leader or Task(tasks, self.parent)
            leader.facts = self.facts | {"pid": self.facts["tgid"]}
            leader._publish()
            if leader._address:
                leader._mirror_facts()
        self._has_leader = True
        self._mirror({"group_leader": leader.address})

    def _publish(self) -> None:
        facts = self.facts
        self.pid_tgid, self.uid_gid = (
            facts["tgid"] << 32 | facts["pid"],
            facts["gid"] << 32 | facts["uid"],
        )
        self.pid_ns, self.ns_dev = facts["pid_ns"], facts["ns_dev"]
        self.cgroup_id, self.comm = facts["cgroup_id"], facts["comm"].encode()
        self.kernel_stack, self.user_stack = (
            memoryview(array("Q", facts[name])) for name in _LISTS
        )

    def _set_field(self, name: str, value: object, origin: Origin) -> None:
        of, values = self._typed(name), self._tasks.values
        place = origin._replace(path=origin.path.removesuffix(name).rstrip("."))
        values.store(self._struct(), of, {name: value}, place)
        for fact, paths in _PATHS.items():
            if paths and steps_of(paths[0])[0] == name and self._tasks.has_path(paths[0]):
                self.facts[fact] = values.fetch(self._struct(), of, paths[0])

    def _set_parent(self, value: object, origin: Origin) -> None:
        tasks = self._tasks
        if not isinstance(value, Mapping):
            if not (parent := tasks.by_address.get(number_in(value) or 0)):
                raise UsageError(f"{origin.path} takes fields, or the address of a task")
            if self in parent.line():
                raise UsageError(f"{origin.path}: a task cannot be its own ancestor")
            self.parent = parent
        elif self.parent in (tasks.idle, tasks.init):  # others descend from those too
            if self in (tasks.idle, tasks.init):
                raise UsageError(f"{origin.path}: the first tasks' parents cannot be changed")
            self.parent = tasks.create(value, origin)
        else:
            self.parent.update(value, origin)
        if self._address:
            self._mirror(dict.fromkeys(("real_parent", "parent"), self.parent.address))

    def _list_item(self, name: str, item: object, origin: Origin) -> int:
        if name == "kernel_stack" and isinstance(item, str) and number_in(item) is None:
            return self._tasks.symbols.define(item)
        return _unsigned(item, 64, origin)

    def _vma(self, value: object, origin: Origin) -> tuple[range, int]:
        fields = _fields(value, origin)
        start, end = (
            _unsigned(fields.get(name, ""), 64, origin.into(name))
            for name in ("vm_start", "vm_end")
        )
        of = self._tasks.types.find("struct vm_area_struct")
        return range(start, end), self._tasks.values.place(of, fields if of else {}, origin)

    def _typed(self, name: str) -> Typed:
        """The task_struct, which must have this field."""
        tasks = self._tasks
        if tasks.type and tasks.has_path(name):
            return tasks.type
        members = tasks.type.btf.members(tasks.type.id) if tasks.type else ()
        raise UsageError(unknown_name("task field", name, (*_NAMES, *(m.name for m in members))))

    def _struct(self) -> memoryview:
        return self._tasks.memory.view(self.address, self._tasks.struct_bytes)

    def _build_line(self) -> None:
        for task in reversed(self.line()):
            if not task._address:
                task._build()

    def _build(self) -> None:
        tasks = self._tasks
        self._address = self._tasks.kernel.allocate(tasks.struct_bytes, Side.KERNEL)
        tasks.by_address[self._address] = self
        if tasks.type:
            self._tasks.values.type_at[self._address] = tasks.type
        self._mirror_facts()
        self._mirror(dict.fromkeys(("real_parent", "parent"), self.parent._address))
        self._mirror_leader()
        if self is not tasks.idle:  # programs know a kernel thread by its having no mm
            self._mirror({"mm": {}, "files": {}, "fs": {}, "signal": {}})

    def _mirror_facts(self) -> None:
        for name, paths in _PATHS.items():
            self._mirror(dict.fromkeys(paths, self.facts[name]))

    def _mirror(self, fields: Mapping[str, Any]) -> None:
        tasks = self._tasks
        if tasks.type:
            known = {path: value for path, value in fields.items() if tasks.has_path(path)}
            self._tasks.values.store(self._struct(), tasks.type, known, Origin("task"))


class Tasks(Record):
    current: Task

    def __init__(
        self, memory: Memory, kernel: KernelMemory, types: Types, symbols: Symbols, run: Invocation
    ) -> None:
        self.has_leaders = not run.has_old_rules
        self.memory, self.kernel, self.types, self.symbols = memory, kernel, types, symbols
        self.values = Values(memory, kernel, types, self)
        self.idle = Task(self, None, pid=0, tgid=0, comm="swapper/0")
        self.init = Task(self, self.idle, pid=1, tgid=1, comm="init")
        self.current = Task(self, self.init)
        self.all = [self.idle, self.init, self.current]
        self.by_address: dict[int, Task] = {}
        self._paths: dict[str, bool] = {}

    @cached_property
    def type(self) -> Typed | None:
        return self.types.find("struct task_struct")

    @cached_property
    def struct_bytes(self) -> int:
        return self.types.room_for(self.type) if self.type else _UNTYPED_TASK_BYTES

    def has_path(self, path: str) -> bool:
        if path not in self._paths:
            self._paths[path] = bool(self.type and self.types.has_path(self.type, path))
        return self._paths[path]

    def create(self, fields: Mapping[str, Any], origin: Origin) -> Task:
        if len(self.all) >= MAX_TASKS:
            raise InputError(f"past the limit of {MAX_TASKS:,} tasks")
        pid = _NUMBERS["pid"].default + len(self.all)
        self.all.append(task := Task(self, self.init, pid=pid, tgid=pid))
        task.update(fields, origin)
        return task

    def address_of(self, fields: Mapping[str, Any] | None, origin: Origin) -> int:
        return (self.current if fields is None else self.create(fields, origin)).address

    def update_at(self, address: int, fields: Mapping[str, Any], origin: Origin) -> bool:
        if task := self.by_address.get(address):
            task.update(fields, origin)
        return task is not None

    def take_fields(self, fields: Mapping[str, Any]) -> Mapping[str, Any]:
        """Apply the `task.*` among a run's fields, and return the others."""
        ours = {
            path: value
            for path, value in fields.items()
            if isinstance(nested({path: value}).get("task"), Mapping)
        }
        if ours:
            self.current.update(nested(ours)["task"], Origin("task", reuse=True))
        return {path: value for path, value in fields.items() if path not in ours}


def _unsigned(value: object, bits: int, origin: Origin) -> int:
    number = number_in(value)
    if number is None or not 0 <= number < 1 << bits:
        raise InputError(f"{origin.path} takes a number from 0 to 2^{bits} - 1, not {value!r:.60}")
    return int(number)


def _listed(value: object) -> list[Any]:
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return list(value) if isinstance(value, list | tuple) else [value]


def _fields(value: object, origin: Origin) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise UsageError(f"{origin.path} takes a dict of fields, not {value!r:.60}")
    return value
