"""`session.kernel`: the tasks, memory and symbols that tracing programs look into."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from emu.ebpf.api import steps
from emu.ebpf.api.steps import Do
from emu.ebpf.isa.integers import WORD
from emu.ebpf.model.memory import MAX_ARENA_BYTES, Side
from emu.ebpf.model.seq import SeqFile
from emu.ebpf.model.tasks import Task, Tasks
from emu.ebpf.model.types import Typed
from emu.ebpf.model.values import Origin
from emu.ebpf.runtime.output import Output
from emu.errors import InputError, UsageError
from emu.instrument.steps import Step, checked


class KernelView:
    """Nothing is allocated until a step or a helper wants it, so both tiers see one layout."""

    def __init__(self, tasks: Tasks, seq_file: SeqFile, output: Output, do: Do) -> None:
        self._tasks, self._seq_file, self._do_unchecked = tasks, seq_file, do
        self._memory, self._values, self._types = tasks.kernel, tasks.values, tasks.types
        self.effects = output.effects

    @property
    def task(self) -> TaskView:
        """The current task. Assign another, from `new_task`, to switch to it."""
        return TaskView(self._tasks, self._do, self._tasks.all.index(self._tasks.current))

    @task.setter
    def task(self, task: TaskView) -> None:
        if not isinstance(task, TaskView):
            raise UsageError("the current task is one from new_task; for fields, use task.update")
        self._do(steps.Switch(task=task.number))

    def new_task(self, fields: Mapping[str, Any] = {}, **more: Any) -> TaskView:
        return TaskView(self._tasks, self._do, self._do(steps.NewTask(fields={**fields, **more})))

    def new(self, type: str, value: object = None, *, user: bool = False) -> int:
        """The address of a new value of a type such as `struct file`, or of a list of them."""
        return int(self._do(steps.New(type=type, value={} if value is None else value, user=user)))

    def place(self, value: object, *, user: bool = False) -> int:
        """The address of a new string, run of bytes, or list of strings and addresses."""
        return int(self._do(steps.New(type=None, value=value, user=user)))

    def write(self, address: int, value: object, type: str | None = None) -> None:
        """Bytes, or some fields of what `new` made there."""
        self._do(steps.Store(address=address, value=value, type=type))

    def read(self, address: int, type: str | None = None, field: str = "") -> Any:
        """What `new` made there, or one field of it by a path that may follow pointers."""
        return self._values.fetch(self._mapped(address), self._type_at(address, type), field)

    def read_bytes(self, address: int, size: int) -> bytes:
        if not 0 <= size <= len(data := self._mapped(address)):
            raise UsageError(f"there are not {size} bytes at {address:#x}")
        return bytes(data[:size])

    def read_string(self, address: int) -> str:
        self._mapped(address)
        text = self._memory.read_string(address, MAX_ARENA_BYTES, user=None) or b""
        return text.decode(errors="backslashreplace")

    def symbol(self, name: str, address: int | None = None) -> int:
        """Give the kernel a function of this name, and return its address."""
        return int(self._do(steps.Symbol(name=name, address=address)))

    @property
    def seq_output(self) -> bytes:
        """What iterators have written."""
        return bytes(self._seq_file.written)

    def perform(self, step: steps.KernelStep) -> Any:
        match step:
            case steps.New(type=name):
                side = Side.USER if step.user else Side.KERNEL if name is None else Side.EITHER
                of = None if name is None else self._types.named(name)
                return self._values.place(of, step.value, Origin(name or "the value", side))
            case steps.Store():
                self._write(step.address, step.type, step.value)
            case steps.NewTask():
                return self._tasks.all.index(self._tasks.create(step.fields, Origin("task")))
            case steps.UpdateTask():
                self._task(step.task).update(step.fields, Origin("task"))
            case steps.BuildTask():
                return self._task(step.task).address
            case steps.Switch():
                self._tasks.current = self._task(step.task)
            case steps.Symbol():
                return self._tasks.symbols.define(step.name, step.address and step.address & WORD)
        return None

    def _do(self, step: Step) -> Any:
        """The user's arguments are checked as those of a saved step are."""
        return self._do_unchecked(checked(step))

    def _task(self, number: int) -> Task:
        if not 0 <= number < len(self._tasks.all):
            raise InputError(f"there is no task {number}")
        return self._tasks.all[number]

    def _write(self, address: int, type: str | None, value: object) -> None:
        if (side := self._memory.side_of(address)) is None:
            raise UsageError(f"{address:#x} is not in kernel or user memory")
        if isinstance(value, bytes | bytearray):
            self.read_bytes(address, len(value))
            self._tasks.memory.write(address, value)
        else:
            origin = Origin(f"{address:#x}", Side.USER if side is Side.USER else Side.EITHER)
            self._values.update(address, self._type_at(address, type), value, origin)

    def _mapped(self, address: int) -> memoryview:
        if not (data := self._memory.mapped(address, user=None)):
            raise UsageError(f"there is nothing at {address:#x}")
        return data

    def _type_at(self, address: int, name: str | None) -> Typed:
        if found := self._types.named(name) if name else self._values.type_at.get(address):
            return found
        raise UsageError(f"no typed object starts at {address:#x}; give the type")


class TaskView:
    """A task's fields as attributes, and by path as items: `task["mm.arg_start"]`."""

    _tasks: Tasks
    _do: Do
    number: int

    def __init__(self, tasks: Tasks, do: Do, number: int) -> None:
        vars(self).update(_tasks=tasks, _do=do, number=number)

    @property
    def address(self) -> int:
        """Of its task_struct."""
        return int(self._do(steps.BuildTask(task=self.number)))

    @property
    def parent(self) -> TaskView:
        tasks = self._tasks.all
        return TaskView(self._tasks, self._do, tasks.index(tasks[self.number].parent))

    def update(self, fields: Mapping[str, Any] = {}, **more: Any) -> None:
        plain = {
            path: value.address if isinstance(value, TaskView) else value
            for path, value in {**fields, **more}.items()
        }
        self._do(steps.UpdateTask(task=self.number, fields=plain))

    def __getitem__(self, path: str) -> Any:
        task = self._tasks.all[self.number]
        if path not in task.facts:
            self._do(steps.BuildTask(task=self.number))
        return task.get(path)

    def __setitem__(self, path: str, value: object) -> None:
        self.update({path: value})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and not self._tasks.has_path(name):
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name: str, value: object) -> None:
        self[name] = value

    def __repr__(self) -> str:
        return f"<task {self.pid} {self.comm!r}>"
