"""Contexts that show a call's arguments: in registers, or as an array."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from emu.ebpf.contexts.tracing.base import TracingContext, Tree, spread
from emu.ebpf.contexts.tracing.parameters import Parameter, declared_parameters
from emu.ebpf.maps.base import ANY, Handles, KeyedMap, key_at
from emu.ebpf.model.memory import Side
from emu.ebpf.model.registers import user_register_layout
from emu.ebpf.model.tasks import Tasks
from emu.ebpf.model.types import Typed, nested
from emu.ebpf.model.values import CURRENT_TASK, number_in
from emu.ebpf.runtime.fields import Field, Layout
from emu.ebpf.runtime.invocation import Entry, Invocation, ProgramContext
from emu.ebpf.runtime.memory import Memory
from emu.ebpf.runtime.output import Output
from emu.ebpf.runtime.values import Codec
from emu.errors import UsageError
from emu.loaders.btf.types import Kind

MOST_ARGUMENTS = 12

_WRAPPER = re.compile(r"__(x64|ia32|arm64)_(compat_)?sys_")
_ARGUMENT = re.compile(r"arg([0-9]{1,2})")
_USER_HOOKS = ("uprobe", "uretprobe", "usdt")
_SYSCALL_EVENTS = {"sys_enter": "id", "sys_exit": "ret"}  # and the name of the second argument


class CallContext(TracingContext):
    """Arguments are `arg0` and so on, and also have the names that the program or kernel gives."""

    def __init__(
        self,
        memory: Memory,
        run: Invocation,
        tasks: Tasks,
        maps: Handles,
        output: Output,
        entry: Entry,
    ) -> None:
        super().__init__(memory, run, tasks, entry)
        self._maps, self._note = maps, output.note

    @cached_property
    def prototype(self) -> Sequence[tuple[str, Typed]] | None:
        """The parameters of what it is attached to, if the kernel's BTF was given."""
        return self.types.parameters(self.target, Kind.FUNC)

    @cached_property
    def declared(self) -> Sequence[Parameter]:
        return declared_parameters(self.program.code.file).get(self.function.name, ())

    def declared_fields(self) -> dict[str, tuple[str, Parameter]]:
        """The field that each declared parameter stands for."""
        return {each.name: (f"arg{n}", each) for n, each in enumerate(self.declared)}

    def field_names(self) -> list[str]:
        return [*self._other_names(), *super().field_names()]

    def type_of(self, name: str) -> Typed | None:
        match, known = _ARGUMENT.fullmatch(name), self.prototype or ()
        of = known[int(match[1])][1] if match and int(match[1]) < len(known) else None
        return of if of and of.size <= 8 else None

    def plain_names(self, tree: Tree) -> Tree:
        """With each named argument under its number, and with its type if it is a dict."""
        tree = spread(tree, "args", "arg")
        if any(name not in self.layout.fields for name in tree):
            names = self._other_names()
            tree = nested({names.get(name, name): value for name, value in tree.items()})
        return {name: self._with_type(name, value) for name, value in tree.items()}

    def task_argument(self) -> Tree:
        """`task.pid=1` describes the current task, so a parameter called `task` must be that."""
        field = self.tasks.current.given and self._other_names().get("task")
        return {field: CURRENT_TASK} if field else {}

    def set_syscall_registers(self, fields: Mapping[str, Any]) -> int:
        task = self.tasks.current
        task.set_registers(fields, self.origin(""))
        return task.registers

    def _other_names(self) -> dict[str, str]:
        names = {name: f"arg{n}" for n, (name, _) in enumerate(self.prototype or ()) if name}
        return names | {name: field for name, (field, _) in self.declared_fields().items()}

    def _with_type(self, name: str, value: object) -> object:
        is_text = isinstance(value, str) and number_in(value) is None and value != CURRENT_TASK
        if self.type_of(name) or not (is_text or (isinstance(value, Mapping) and value)):
            return value
        if isinstance(value, Mapping) and any(" " in step for step in nested(value)):
            return value
        for field, parameter in self.declared_fields().values():
            if field == name and (of := self.types.find(parameter.points_at)) and of.size:
                return {parameter.points_at: value}
        return value


class Kprobe(CallContext):
    """The registers at a kernel or user function's entry or return."""

    @cached_property
    def layout(self) -> Layout:
        return user_register_layout(self.types.architecture)

    @cached_property
    def prototype(self) -> Sequence[tuple[str, Typed]] | None:
        is_kernel = self.side is not Side.USER
        return self.types.parameters(self.target, Kind.FUNC) if is_kernel else None

    @property
    def side(self) -> Side:
        return Side.USER if self.hook in _USER_HOOKS or self._is_syscall else Side.EITHER

    @property
    def _is_syscall(self) -> bool:
        return self.hook == "ksyscall" or bool(
            self.hook == "kprobe" and _WRAPPER.match(self.target)
        )

    @property
    def _has_wrapper(self) -> bool:
        variable = self.program.data.variables.get("LINUX_HAS_SYSCALL_WRAPPER")
        return variable is None or any(variable.storage)

    def declared_fields(self) -> dict[str, tuple[str, Parameter]]:
        if "ret" in self.hook:
            return {each.name: ("ret", each) for each in self.declared[:1]}
        return super().declared_fields()

    def fill(self, tree: Tree, *, with_defaults: bool) -> int:
        tree = self.plain_names(spread(tree, "regs", "x"))
        defaults = {"ip": self.func_ip, **self.task_argument()}
        if self.hook == "usdt":
            tree = self._describe_usdt(tree)
        elif self._is_syscall and (tree or with_defaults):
            registers, size = self.set_syscall_registers(tree), self.types.architecture.size
            if not self._has_wrapper:
                self.template[:size] = self.memory.read(registers, size)
                return size
            # The wrapper's one argument points at the registers that the call was made with.
            tree = {"arg0": registers}
        return super().fill((defaults if with_defaults else {}) | tree, with_defaults=with_defaults)

    def _describe_usdt(self, tree: Tree) -> Tree:
        """libbpf's USDT arguments come from a map, which can give each one as a constant."""
        specs = self._maps.get(self.program.links.maps.get("__bpf_usdt_specs", 0))
        given = {int(m[1]): tree[name] for name in tree if (m := _ARGUMENT.fullmatch(name))}
        if not isinstance(specs, KeyedMap) or not (given or self.attach_cookie):
            return tree
        count = max(given, default=-1) + 1
        values = [{"val_off": self.word(given.get(n, 0), f"arg{n}")} for n in range(count)]
        spec = {"args": values, "arg_cnt": count, "usdt_cookie": self.attach_cookie}
        self.attach_cookie = 0
        codec = Codec(specs.btf, specs.spec.value_type_id, specs.spec.value_size, "a USDT probe")
        specs.update(key_at(0), codec.encode(spec), ANY)
        return {name: value for name, value in tree.items() if not _ARGUMENT.fullmatch(name)}


class PerfEvent(Kprobe):
    """`struct bpf_perf_event_data`: the registers at a sample."""

    @cached_property
    def layout(self) -> Layout:
        registers = user_register_layout(self.types.architecture)
        extra = [Field("sample_period", registers.size, 8), Field("addr", registers.size + 8, 8)]
        return Layout("bpf_perf_event_data", [*registers.fields.values(), *extra])

    def fill(self, tree: Tree, *, with_defaults: bool) -> int:
        stack = self.tasks.current.facts["kernel_stack"]
        defaults = {"sample_period": 1, "ip": stack[0] if stack else 0} if with_defaults else {}
        return super().fill(defaults | tree, with_defaults=False)


class BtfArguments(CallContext):
    """An array of 64-bit arguments, followed by the result for a hook that sees one."""

    count = 0  # of arguments, as the user or the kernel's BTF tells; 0 if neither does
    _slots_given = 0

    @cached_property
    def layout(self) -> Layout:
        return Layout(
            "the context", (Field(f"arg{n}", 8 * n, 8) for n in range(MOST_ARGUMENTS + 1))
        )

    @cached_property
    def prototype(self) -> Sequence[tuple[str, Typed]] | None:
        types = self.types
        if self.type.name == "struct_ops":  # its section does not name a function
            return None
        if self.type.name not in ("tp_btf", "raw_tracepoint"):
            prefix = "bpf_lsm_" if self.type.name == "lsm" else ""
            return types.parameters(prefix + self.target, Kind.FUNC)
        named = types.parameters(f"__traceiter_{self.target}", Kind.FUNC)
        found = named or types.parameters(f"btf_trace_{self.target}", Kind.TYPEDEF)
        return found and found[1:]  # the first is the tracer's own data

    @property
    def has_result(self) -> bool:
        return self.type.name in ("fexit", "lsm")

    def argument_count(self) -> int:
        """Without the kernel's BTF, it follows from the parameters that the program has."""
        if self.count:
            return self.count
        if self.declared:
            last = self.declared[-1]
            is_result = not last.points_at or last.name.startswith(("ret", "res"))
            count = len(self.declared) - (self.has_result and is_result)
        else:
            reads = self.program.pointers.context_reads[self.function.pc]
            count = max(reads, default=-8) // 8 + 1 - self.has_result
        return min(max(count, self._slots_given), MOST_ARGUMENTS)

    def field_names(self) -> list[str]:
        return [*["ret"] * self.has_result, "arg_count", *super().field_names()]

    def fill(self, tree: Tree, *, with_defaults: bool) -> int:
        count = number_in(tree.pop("arg_count", len(self.prototype or ())))
        if count is None or not 0 <= count <= MOST_ARGUMENTS:
            raise UsageError(f"arg_count is a number up to {MOST_ARGUMENTS}")
        self.count = count
        defaults = self._syscall_arguments(tree)
        is_declared = "ret" in tree and not count and "ret" in self.declared_fields()
        result = tree.pop("ret", None) if self.has_result and not is_declared else None
        tree = self.plain_names(tree)
        numbers = (int(match[1]) for match in map(_ARGUMENT.fullmatch, tree) if match)
        self._slots_given = 0 if is_declared else max(numbers, default=-1) + 1
        if result is not None:
            tree[f"arg{(slot := self.argument_count())}"] = result
            if not count:
                self._note(
                    f"took ret to follow {slot} arguments; to be sure, give --btf or arg_count"
                )
        defaults |= self.task_argument()
        size = super().fill((defaults if with_defaults else {}) | tree, with_defaults=with_defaults)
        return 8 * (count + self.has_result) if count else size

    def _syscall_arguments(self, tree: Tree) -> Tree:
        """A system call's hook gets the task's registers, which `regs.arg0` and so on set."""
        second = _SYSCALL_EVENTS.get(self.target)
        if not (second or _WRAPPER.match(self.target)):
            return {}
        registers = tree.pop("regs", {})
        if not isinstance(registers, Mapping):
            raise UsageError("regs takes a dict of registers; or set one, as regs.arg0")
        given: Tree = {name: tree.pop(name) for name in ("id", "ret") if second and name in tree}
        named = {"nr" if name == "id" else name: value for name, value in given.items()}
        address = self.set_syscall_registers(named | dict(registers))
        return {"arg0": address} | ({"arg1": given.get(second, 0)} if second else {})


CONTEXTS: dict[str, type[ProgramContext]] = {
    "kprobe": Kprobe,
    "perf_event": PerfEvent,
    **dict.fromkeys(
        ("raw_tracepoint", "tp_btf", "fentry", "fexit", "lsm", "struct_ops"), BtfArguments
    ),
}
