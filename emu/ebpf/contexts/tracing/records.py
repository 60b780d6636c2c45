"""Contexts that are a struct from BTF."""

import re
from collections.abc import Mapping
from functools import cached_property

from emu.ebpf.contexts.tracing.base import TracingContext, Tree, spread
from emu.ebpf.model.memory import PAGE, Side
from emu.ebpf.model.types import Typed, nested
from emu.ebpf.model.values import CURRENT_TASK, number_in, text_bytes
from emu.ebpf.runtime.fields import Field, Layout
from emu.ebpf.runtime.invocation import ProgramContext
from emu.errors import InputError
from emu.loaders.btf.types import Kind
from emu.loaders.core.match import essential_name

_EVENT_STRUCT = "trace_event_raw_"
_HEADER = "u16 common_type; u8 common_flags common_preempt_count; s32 common_pid"
_SYSCALL_LAYOUTS = {
    "sys_enter": f"{_HEADER}; s64 id; u64 arg0 arg1 arg2 arg3 arg4 arg5",
    "sys_exit": f"{_HEADER}; s64 id ret",
}
_LOCATION = re.compile(r"_*(?:data|(rel))_loc_(\w+)")
_META = Layout.parse("bpf_iter_meta", "u64 seq session_id seq_num")


class Tracepoint(TracingContext):
    """An event's record, with the strings of its `__data_loc` fields behind it."""

    room = 8192  # Linux's largest record

    @cached_property
    def struct(self) -> Typed | None:
        types = self.types
        if declared := self.parameter_struct():
            is_kernels = declared.name.startswith((_EVENT_STRUCT, "syscall_trace_"))
            return types.in_kernel(declared) if is_kernels else declared
        if types.kernel is None:
            return None
        # Events share structs that are named after their class, so the object's only one will do.
        own = types.own.of_kind(Kind.STRUCT) if types.own and not self._syscall_event else ()
        used = {essential_name(each.name) for each in own if each.name.startswith(_EVENT_STRUCT)}
        known = [name for name in used if types.kernel is types.own or types.kernel.find(name)]
        named = _EVENT_STRUCT + self._event
        if types.kernel.find(named) or len(known) != 1:
            return types.find(f"struct {named}")
        return types.find(f"struct {known[0]}")

    @cached_property
    def layout(self) -> Layout:
        return Layout.parse("the event", _SYSCALL_LAYOUTS.get(self._syscall_event, _HEADER))

    @property
    def side(self) -> Side:
        return Side.USER if self._syscall_event else Side.EITHER

    @property
    def _event(self) -> str:
        return self.target.rpartition("/")[2]

    @cached_property
    def _syscall_event(self) -> str:
        declared = self.parameter_struct()
        names = f"{self._event} {declared.name if declared else ''}"
        match = re.search(r"(?:\bsys|raw_sys|syscall_trace)_(enter|exit)", names)
        return f"sys_{match[1]}" if match else ""

    def field_names(self) -> list[str]:
        return [*(match[2] for match in self._locations), *super().field_names()]

    def fill(self, tree: Tree, *, with_defaults: bool) -> int:
        if self._syscall_event == "sys_enter":
            tree = spread(tree, "args", "arg")
        if with_defaults:
            self.set("common_pid", self.tasks.current.facts["pid"])
        strings = {}
        for match in self._locations:
            name = match[0] if match[0] in tree else match[2]
            if name == match[2] or number_in(tree[name]) is None:
                strings[match] = tree.pop(name, "" if with_defaults else None)
        size = super().fill(tree, with_defaults=with_defaults)
        for match, text in strings.items():
            size = size if text is None else self._append(match, text, size)
        return size if self._syscall_event or self.parameter_struct() else self.room

    @cached_property
    def _locations(self) -> list[re.Match[str]]:
        members = self.struct.btf.members(self.struct.id) if self.struct else ()
        return [match for member in members if (match := _LOCATION.fullmatch(member.name))]

    def _append(self, location: re.Match[str], value: object, start: int) -> int:
        assert self.struct
        data = value if isinstance(value, bytes) else text_bytes(str(value)) + b"\0"
        offset, end = self.types.place(self.struct, location[0]).offset, start + len(data)
        if max(end, offset + 4) > self.room:
            raise InputError(f"{location[2]}: an event's record has at most {self.room} bytes")
        self.template[start:end] = data
        counted_from = offset + 4 if location[1] else 0
        Field(location[0], offset, 4).write(self.template, len(data) << 16 | start - counted_from)
        return end


class Iterator(TracingContext):
    """`meta`, then pointers to the objects of one step. A task is the current one."""

    default_input = "one step of the iterator, with the task emu and otherwise NULL objects"
    _meta = _steps = 0

    @cached_property
    def struct(self) -> Typed | None:
        types, declared = self.types, self.parameter_struct()
        return types.in_kernel(declared) if declared else types.find(f"bpf_iter__{self.target}")

    @cached_property
    def layout(self) -> Layout:
        first = "task" if self.target.startswith("task") else "object"
        return Layout.parse("the iterator", f"u64 meta {first}")

    def fill(self, tree: Tree, *, with_defaults: bool) -> int:
        if not self._meta:
            self._meta = self.tasks.kernel.allocate(_META.size + PAGE, Side.KERNEL)
        meta = {"seq": self._meta + _META.size, "session_id": 1, "seq_num": self._steps}
        if isinstance(tree.get("meta"), Mapping):
            meta |= nested(tree.pop("meta"))
        self.memory.write(self._meta, _META.pack(meta))
        self._steps += 1
        defaults: Tree = {"meta": self._meta}
        if "task" in self.field_names():
            defaults["task"] = CURRENT_TASK
        size = super().fill((defaults if with_defaults else {}) | tree, with_defaults=with_defaults)
        return size if self.struct else self.room


class Syscall(TracingContext):
    """The caller's own bytes, which the program may change."""

    room, is_writable = 0xFFFF, True

    @cached_property
    def struct(self) -> Typed | None:
        return self.parameter_struct()

    @property
    def side(self) -> Side:
        return Side.USER

    def fill(self, tree: Tree, *, with_defaults: bool) -> int:
        size = super().fill(tree, with_defaults=with_defaults)
        return size or PAGE * with_defaults


CONTEXTS: dict[str, type[ProgramContext]] = {
    "tracepoint": Tracepoint,
    "iter": Iterator,
    "syscall": Syscall,
}
