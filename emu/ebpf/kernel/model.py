"""`session.kernel`: the tasks, memory and symbols that tracing programs look into."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from emu.ebpf.integers import WORD
from emu.ebpf.kernel.memory import MAX_ARENA_BYTES, KernelMemory, Side
from emu.ebpf.kernel.registers import Architecture, architecture_of
from emu.ebpf.kernel.seq import SeqFile
from emu.ebpf.kernel.symbols import Symbols
from emu.ebpf.kernel.tasks import Task, Tasks
from emu.ebpf.kernel.types import Typed, Types, nested
from emu.ebpf.kernel.values import Origin, Values
from emu.errors import InputError, UsageError
from emu.instrument.journal import Step, step_field

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine

MAX_KEPT_EFFECTS = 1000


class Kernel:
    """Nothing is allocated until a step or a helper wants it, so both tiers see one layout."""

    def __init__(self, machine: BpfMachine) -> None:
        self._machine = machine
        self.memory, self.symbols = KernelMemory(machine.memory), Symbols()
        self.values, self.tasks = Values(self, machine.memory), Tasks(self, machine.memory)
        self.seq_file = SeqFile(machine)
        self.effects: deque[dict[str, Any]] = deque(maxlen=MAX_KEPT_EFFECTS)
        self.load = self.memory.load

    # The library's side.

    @property
    def task(self) -> TaskView:
        """The current task. Assign another, from `new_task`, to switch to it."""
        return TaskView(self, self.tasks.all.index(self.tasks.current))

    @task.setter
    def task(self, task: TaskView) -> None:
        if not isinstance(task, TaskView):
            raise UsageError("the current task is one from new_task; for fields, use task.update")
        self.do("switch", task=task.number)

    def new_task(self, fields: Mapping[str, Any] = {}, **more: Any) -> TaskView:
        return TaskView(self, self.do("new_task", fields={**fields, **more}))

    def new(self, type: str, value: object = None, *, user: bool = False) -> int:
        """The address of a new value of a type such as `struct file`, or of a list of them."""
        return int(self.do("new", type=type, value={} if value is None else value, user=user))

    def place(self, value: object, *, user: bool = False) -> int:
        """The address of a new string, run of bytes, or list of strings and addresses."""
        return int(self.do("new", type=None, value=value, user=user))

    def write(self, address: int, value: object, type: str | None = None) -> None:
        """Bytes, or some fields of what `new` made there."""
        self.do("write", address=address, value=value, type=type)

    def read(self, address: int, type: str | None = None, field: str = "") -> Any:
        """What `new` made there, or one field of it by a path that may follow pointers."""
        return self.values.fetch(self._mapped(address), self._type_at(address, type), field)

    def read_bytes(self, address: int, size: int) -> bytes:
        if not 0 <= size <= len(data := self._mapped(address)):
            raise UsageError(f"there are not {size} bytes at {address:#x}")
        return bytes(data[:size])

    def read_string(self, address: int) -> str:
        self._mapped(address)
        text = self.memory.read_string(address, MAX_ARENA_BYTES, user=None) or b""
        return text.decode(errors="backslashreplace")

    def symbol(self, name: str, address: int | None = None) -> int:
        """Give the kernel a function of this name, and return its address."""
        return int(self.do("symbol", name=name, address=address))

    @property
    def seq_output(self) -> bytes:
        """What iterators have written."""
        return bytes(self.seq_file.written)

    # Steps.

    def do(self, action: str, **fields: Any) -> Any:
        return self._machine.do({"do": "kernel", "action": action, **fields})

    def perform(self, step: Step) -> Any:
        match step.get("action"):
            case "new":
                name = step_field(step, "type", str | None)
                origin = Origin(name or "the value", Side.USER if step.get("user") else Side.EITHER)
                if name is None and not step.get("user"):
                    origin = origin._replace(side=Side.KERNEL)
                of = None if name is None else self.types.named(name)
                return self.values.place(of, step.get("value"), origin)
            case "write":
                address, name = (
                    step_field(step, "address", int),
                    step_field(step, "type", str | None),
                )
                return self._write(address, name, step.get("value"))
            case "new_task":
                task = self.tasks.create(step_field(step, "fields", Mapping), Origin("task"))
                return self.tasks.all.index(task)
            case "task":
                return self._task(step).update(step_field(step, "fields", Mapping), Origin("task"))
            case "task_address":
                return self._task(step).address
            case "switch":
                self.tasks.current = self._task(step)
                return None
            case "symbol":
                given = step_field(step, "address", int | None)
                return self.symbols.define(step_field(step, "name", str), given and given & WORD)
        raise InputError(f"the kernel has no step {step.get('action')!r}")

    def take_task_fields(self, fields: Mapping[str, Any]) -> Mapping[str, Any]:
        """Apply the `task.*` among a run's fields, and return the others."""
        ours = {
            path: value
            for path, value in fields.items()
            if isinstance(nested({path: value}).get("task"), Mapping)
        }
        if ours:
            self.tasks.current.update(nested(ours)["task"], Origin("task", reuse=True))
        return {path: value for path, value in fields.items() if path not in ours}

    # For the engine, contexts and helpers.

    @cached_property
    def types(self) -> Types:
        return Types(self._machine.kernel_btf, self._machine.program.source.btf)

    @cached_property
    def architecture(self) -> Architecture:
        return architecture_of(self.types.own, self.types.kernel)

    def record(self, kind: str, **fields: Any) -> None:
        """Something that a program did to the system, such as sending a signal."""
        self.effects.append({"kind": kind, **fields})
        self._machine.output(kind, **fields)

    def _task(self, step: Step) -> Task:
        number: int = step_field(step, "task", int)
        if not 0 <= number < len(self.tasks.all):
            raise InputError(f"there is no task {number}")
        return self.tasks.all[number]

    def _write(self, address: int, type: str | None, value: object) -> None:
        if (side := self.memory.side_of(address)) is None:
            raise UsageError(f"{address:#x} is not in kernel or user memory")
        if isinstance(value, bytes | bytearray):
            self.read_bytes(address, len(value))
            self._machine.memory.write(address, value)
        else:
            origin = Origin(f"{address:#x}", Side.USER if side is Side.USER else Side.EITHER)
            self.values.update(address, self._type_at(address, type), value, origin)

    def _mapped(self, address: int) -> memoryview:
        if not (data := self.memory.mapped(address, user=None)):
            raise UsageError(f"there is nothing at {address:#x}")
        return data

    def _type_at(self, address: int, name: str | None) -> Typed:
        if found := self.types.named(name) if name else self.values.type_at.get(address):
            return found
        raise UsageError(f"no typed object starts at {address:#x}; give the type")


class TaskView:
    """A task's fields as attributes, and by path as items: `task["mm.arg_start"]`."""

    __slots__ = ("_kernel", "number")
    _kernel: Kernel
    number: int

    def __init__(self, kernel: Kernel, number: int) -> None:
        object.__setattr__(self, "_kernel", kernel)
        object.__setattr__(self, "number", number)

    @property
    def address(self) -> int:
        """Of its task_struct."""
        return int(self._kernel.do("task_address", task=self.number))

    @property
    def parent(self) -> TaskView:
        tasks = self._kernel.tasks.all
        return TaskView(self._kernel, tasks.index(tasks[self.number].parent))

    def update(self, fields: Mapping[str, Any] = {}, **more: Any) -> None:
        plain = {
            path: value.address if isinstance(value, TaskView) else value
            for path, value in {**fields, **more}.items()
        }
        self._kernel.do("task", task=self.number, fields=plain)

    def __getitem__(self, path: str) -> Any:
        task = self._kernel.tasks.all[self.number]
        if path not in task.facts:
            self._kernel.do("task_address", task=self.number)
        return task.get(path)

    def __setitem__(self, path: str, value: object) -> None:
        self.update({path: value})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and not self._kernel.tasks.has_path(name):
            raise AttributeError(name)
        return self[name]

    __setattr__ = __setitem__

    def __repr__(self) -> str:
        return f"<task {self.pid} {self.comm!r}>"
