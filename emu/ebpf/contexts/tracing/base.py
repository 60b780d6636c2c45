"""What the contexts of tracing programs share."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from emu.ebpf.model.memory import Side
from emu.ebpf.model.tasks import Tasks
from emu.ebpf.model.types import Typed, nested
from emu.ebpf.model.values import Origin, number_in
from emu.ebpf.runtime.fields import Fields, Layout
from emu.ebpf.runtime.invocation import Entry, Invocation, ProgramContext
from emu.ebpf.runtime.memory import ROW, WRITABLE, Bytes, Memory, Space
from emu.errors import InputError, UsageError, unknown_name
from emu.jit import compiled, u64
from emu.loaders.btf.types import COMPOSITES, Kind

Tree = dict[str, Any]  # fields by the first step of their paths

_ATTACHMENT_FIELDS = ("attach_cookie", "func_ip")


class TracingContext(ProgramContext):
    """A field is one of `struct`, which BTF lays out, or else one of `layout`."""

    takes_packets, default_frame = False, b""
    default_input = "a context of zeros, and the task emu with pid 4242"
    room = 512  # the most bytes that it can have
    is_writable = False
    attach_cookie: u64
    func_ip: u64
    size: u64
    template: memoryview  # what each input starts from
    _space: Space

    def __init__(self, memory: Memory, run: Invocation, tasks: Tasks, entry: Entry) -> None:
        super().__init__(memory, run, entry)
        self.tasks, self.types = tasks, tasks.types
        # `kprobe.multi/vfs_read+4` has the hook `kprobe` and the target `vfs_read`.
        hook, _, target = self.function.section.removeprefix("?").partition("/")
        self.hook, self.target = hook.partition(".")[0], target.partition("+")[0]
        self._space = memory.allocate(f"the {self.type.name} context", self.room)
        self.address, self.size = self._space.first, self.room
        self.template = memoryview(bytearray(self.room))

    @cached_property
    def struct(self) -> Typed | None:
        return None

    @cached_property
    def layout(self) -> Layout:
        return Layout("the context", ())

    @property
    def side(self) -> Side:
        """Where what its pointers lead to belongs."""
        return Side.EITHER

    @property
    def fields(self) -> Mapping[str, Any]:
        """Every field, as the program left it."""
        storage = self._space.storage
        typed = self.tasks.values.fetch(storage, self.struct) if self.struct else {}
        return {**Fields(self.layout, storage), **typed}

    def configure(self, fields: Mapping[str, Any], mem: bytes | None) -> None:
        tree = nested(fields)
        self.tasks.values.make_room()
        if len(mem or b"") > self.room:
            raise InputError(f"a {self.type.name} context has at most {self.room} bytes")
        self.template[:] = (mem or b"").ljust(self.room, b"\0")
        self.attach_cookie = self.word(tree.pop("attach_cookie", 0), "attach_cookie")
        function = tree.pop("func_ip", self.target.rpartition(":")[2] or self.function.name)
        is_name = isinstance(function, str) and number_in(function) is None
        self.func_ip = (
            self.tasks.symbols.define(function) if is_name else self.word(function, "func_ip")
        )
        size = max(self.fill(tree, with_defaults=mem is None), len(mem or b""))
        self.size = min(size, self.room)
        memory = self.memory
        memory.set_window(self._space, 0, self.size)
        memory.table[self._space.number * ROW + WRITABLE] = self.size * self.is_writable
        self.set_arguments(self.address)

    @compiled
    def load(self, frame: Bytes) -> None:
        self._space.storage[: self.size] = self.template[: self.size]

    def fill(self, tree: Tree, *, with_defaults: bool) -> int:
        """Write the user's fields to the template, and return the context's size."""
        for name, value in tree.items():
            self.set(name, value)
        return max(self.layout.size, self.struct.size if self.struct else 0)

    def set(self, name: str, value: object) -> None:
        if self.struct and self.types.has_path(self.struct, name):
            self.tasks.values.store(self.template, self.struct, {name: value}, self.origin(""))
        elif field := self.layout.fields.get(name) or self.layout.fields.get(name.lower()):
            if field.size == 8:
                value = self.word(value, field.name, self.type_of(field.name))
            field.write(self.template, value)
        else:
            raise UsageError(unknown_name("context field", name, self.field_names()))

    def field_names(self) -> list[str]:
        members = self.struct.btf.members(self.struct.id) if self.struct else ()
        return [*(member.name for member in members), *self.layout.fields, *_ATTACHMENT_FIELDS]

    def type_of(self, name: str) -> Typed | None:
        """Of a 64-bit field of `layout`, if it is known."""
        return None

    def word(self, value: object, name: str, of: Typed | None = None) -> int:
        if type(value) is int and not value >> 64:
            return value
        return self.tasks.values.word(of, value, self.origin(name))

    def origin(self, name: str) -> Origin:
        return Origin(name, self.side, reuse=True)

    def parameter_struct(self) -> Typed | None:
        """What the program's first parameter points at, as the object declares it."""
        btf, function = self.program.btf, self.function.type_id
        if not (btf and function and (parameters := btf.parameters(function))):
            return None
        target = btf.pointee(parameters[0].type_id)
        return Typed(btf, target.id) if target and target.kind in (*COMPOSITES, Kind.FWD) else None


def spread(tree: Tree, array: str, prefix: str) -> Tree:
    """Turn the elements of an array, such as `args[1]`, into fields, such as `arg1`."""
    value = tree.get(array, {})
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if not isinstance(value, Mapping):
        raise UsageError(f"{array} takes a list; or set one element, as {array}[0]")
    named = {prefix * key.isdigit() + key: part for key, part in nested(value).items()}
    return {name: part for name, part in tree.items() if name != array} | named
