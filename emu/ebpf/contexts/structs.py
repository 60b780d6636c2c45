"""Contexts that are a struct, and perhaps others that it points at, with fields set by name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from emu.ebpf.runtime.fields import Field, Fields, Layout
from emu.ebpf.runtime.invocation import Entry, Invocation, ProgramContext
from emu.ebpf.runtime.memory import ROW, SIZE, WRITABLE, Memory
from emu.errors import UsageError

# Behind each struct, for state that lasts one input and has no name that users could set.
_SPARE_BYTES = 48

Kept = TypeVar("Kept")


class Redirect(NamedTuple):
    """Where a program asked for its packet to go."""

    kind: str  # device, peer, neighbour, map or socket
    target: int  # an interface's index, a map's key or a socket's cookie
    flags: int = 0
    map: str | None = None


class Shape(NamedTuple):
    """A struct's layout. Its fields past `visible` bytes are state that only helpers reach."""

    layout: Layout
    visible: int
    writable: bool = False


class GuestStruct:
    def __init__(self, memory: Memory, shape: Shape) -> None:
        self.layout = shape.layout
        self.space = memory.allocate(f"struct {self.layout.name}", self.layout.size + _SPARE_BYTES)
        row = self.space.number * ROW
        memory.table[row + SIZE] = shape.visible
        memory.table[row + WRITABLE] = shape.visible * shape.writable
        self.address, self.storage = self.space.first, self.space.storage
        self.words = self.storage.cast("I")
        self.template = bytearray(len(self.storage))  # what each input starts from

    def __getitem__(self, name: str) -> Any:
        return self.layout.fields[name].read(self.storage)

    def __setitem__(self, name: str, value: object) -> None:
        self.layout.fields[name].write(self.storage, value)

    def view(self, name: str) -> memoryview:
        return self.storage[self.layout.fields[name].span]

    def reset(self) -> None:
        self.storage[:] = self.template


class HiddenNumber:
    """An attribute kept in a spare word of the context's struct, which each input resets.

    The native loop loads inputs without Python, so plain attributes would go stale. `word` counts
    back from the end: -1 is taken by `redirect`.
    """

    def __init__(self, word: int) -> None:
        self.word = word

    def __get__(self, context: StructContext, owner: type) -> int:
        return context.struct.words[self.word]

    def __set__(self, context: StructContext, value: int) -> None:
        context.struct.words[self.word] = value


class HiddenObject(Generic[Kept]):
    """An attribute that is None again when a spare word of the context's struct is reset."""

    def __init__(self, word: int) -> None:
        self._word = word

    def __get__(self, context: StructContext, owner: type) -> Kept | None:
        return vars(context)[f"_at_{self._word}"] if context.struct.words[self._word] else None

    def __set__(self, context: StructContext, value: Kept | None) -> None:
        vars(context)[f"_at_{self._word}"], context.struct.words[self._word] = value, 1


class StructContext(ProgramContext):
    """The fields of a struct that is attached as `sk` have names such as `sk.family`."""

    takes_packets, default_frame = False, b""
    takes_memory = False
    shape: ClassVar[Shape]
    defaults: ClassVar[Mapping[str, Any]] = {}
    mirrors: ClassVar[Mapping[str, str]] = {}  # a field, and the attached one that it shows
    pointers: ClassVar[tuple[str, ...]] = ()  # the fields that follow from the input
    redirect = HiddenObject[Redirect](-1)

    def __init__(self, memory: Memory, run: Invocation, entry: Entry) -> None:
        super().__init__(memory, run, entry)
        self.struct = GuestStruct(memory, self.shape)
        self.address = self.struct.address
        self._structs = {"": self.struct}
        self._given: list[tuple[GuestStruct, slice]] = []
        self._configured: Mapping[str, Any] | None = None
        self.mem = b""

    @property
    def fields(self) -> Mapping[str, Any]:
        """Every field, as the program left it."""
        return Fields(self._layout(), bytearray().join(s.storage for s in self._structs.values()))

    def attach(self, name: str, shape: Shape) -> GuestStruct:
        self._structs[name] = struct = GuestStruct(self.memory, shape)
        return struct

    def defaults_for_program(self) -> Mapping[str, Any]:
        """`defaults`, with what the program's section implies."""
        return self.defaults

    def configure(self, fields: Mapping[str, Any], mem: bytes | None) -> None:
        if mem is not None and not self.takes_memory:
            other = "--packet or --pcap" if self.takes_packets else "--ctx FIELD=VALUE"
            raise UsageError(f"{self.type.name} programs take {other}, not --mem")
        self.mem = mem or b""
        self.set_arguments(self.address)
        if fields or fields != self._configured:
            self._configured = dict(fields)
            self.make_templates(fields)

    def load(self, frame: bytes) -> None:
        for struct in self._structs.values():
            struct.reset()

    def is_given(self, name: str) -> bool:
        struct, field = self._locate(name)
        span = range(field.offset, field.offset + field.size)
        return any(owner is struct and given.start in span for owner, given in self._given)

    def restore_given(self) -> None:
        """What the user set wins over what `load` took from the packet."""
        for struct, span in self._given:
            struct.storage[span] = struct.template[span]

    def make_templates(self, given: Mapping[str, Any]) -> None:
        self._given.clear()
        for name, struct in self._structs.items():
            struct.template[:] = bytes(len(struct.template))
            if name in self.struct.layout.fields:
                self._set(name, struct.address)
        for path, value in self.defaults_for_program().items():
            self._set(path, value)
        layout = self._layout() if given else self.struct.layout
        for path, value in given.items():
            if (name := layout[path].name) in self.pointers:
                raise UsageError(f"{name} points into the input, so it cannot be set")
            self._given.append(self._set(name, value))
        for own, attached in self.mirrors.items():
            source, copy = (own, attached) if self.is_given(own) else (attached, own)
            struct, field = self._locate(source)
            place = self._set(copy, field.read(struct.template))
            if self.is_given(source):
                self._given.append(place)

    def _set(self, path: str, value: object) -> tuple[GuestStruct, slice]:
        struct, field = self._locate(path)
        field.write(struct.template, value)
        return struct, field.span

    def _locate(self, path: str) -> tuple[GuestStruct, Field]:
        prefix, _, name = path.rpartition(".")
        struct = self._structs[prefix]
        return struct, struct.layout[name]

    def _layout(self) -> Layout:
        """Of all the structs, end to end."""
        fields, start = [], 0
        for prefix, struct in self._structs.items():
            for field in struct.layout.fields.values():
                name = f"{prefix}.{field.name}" if prefix else field.name
                fields.append(field._replace(name=name, offset=start + field.offset))
            start += len(struct.storage)
        return Layout(self.struct.layout.name, fields)


class PacketContext(StructContext):
    """A context with a packet, of which programs may see only the first part directly."""

    takes_packets, default_frame = True, ProgramContext.default_frame

    def data(self) -> memoryview:
        """The whole packet from `data` on, with the fragments that only helpers reach."""
        return self.packet.window()

    def headers(self) -> tuple[memoryview, ...]:
        """The linear part from the link header on, then from the network header on."""
        return ()
