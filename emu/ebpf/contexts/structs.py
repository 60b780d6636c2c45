"""Contexts that are a struct, and perhaps others that it points at, with fields set by name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from emu.ebpf.maps.base import Map
from emu.ebpf.runtime.fields import Field, Fields, Layout
from emu.ebpf.runtime.invocation import Entry, Invocation, ProgramContext
from emu.ebpf.runtime.memory import ROW, SIZE, WRITABLE, Bytes, Memory
from emu.ebpf.runtime.packet import MAX_PACKET_BYTES
from emu.errors import InputError, UsageError
from emu.jit import Array, Record, array, compiled, grown, u8, u32, u64
from emu.jit.language.raw import address_of, record_at


class Redirect(NamedTuple):
    """Where a program asked for its packet to go."""

    kind: str  # device, peer, neighbour, map or socket
    target: int  # an interface's index, a map's key or a socket's cookie
    flags: int = 0
    map: str | None = None


_PACKET_WRITERS = ("tc", "sk_skb", "xdp")
REDIRECT_KINDS = ("", "device", "peer", "neighbour", "map", "socket")
NOWHERE, TO_DEVICE, TO_PEER, TO_NEIGHBOUR, TO_MAP, TO_SOCKET = range(len(REDIRECT_KINDS))


class Shape(NamedTuple):
    """A struct's layout. Its fields past `visible` bytes are state that only helpers reach."""

    layout: Layout
    visible: int
    writable: bool = False


class GuestStruct(Record):
    address: u64
    storage: memoryview
    words: Array[u32]
    template: memoryview  # what each input starts from
    given: Array[u32]  # the start and the end of each field that the user has set
    following: GuestStruct | None  # of the same context

    def __init__(self, memory: Memory, shape: Shape) -> None:
        self.layout = shape.layout
        self.space = memory.allocate(f"struct {self.layout.name}", self.layout.size)
        row = self.space.number * ROW
        memory.table[row + SIZE] = shape.visible
        memory.table[row + WRITABLE] = shape.visible * shape.writable
        self.address, self.storage = self.space.first, self.space.storage
        self.words = self.storage.cast("I")
        self.template = array(u8, len(self.storage))

    def __getitem__(self, name: str) -> Any:
        return self.layout.fields[name].read(self.storage)

    def __setitem__(self, name: str, value: object) -> None:
        self.layout.fields[name].write(self.storage, value)

    def view(self, name: str) -> memoryview:
        return self.storage[self.layout.fields[name].span]

    @compiled
    def reset(self) -> None:
        self.storage[:] = self.template


class StructContext(ProgramContext):
    """The fields of a struct that is attached as `sk` have names such as `sk.family`."""

    takes_packets, default_frame = False, b""
    takes_memory = False
    shape: ClassVar[Shape]
    defaults: ClassVar[Mapping[str, Any]] = {}
    mirrors: ClassVar[Mapping[str, str]] = {}  # a field, and the attached one that it shows
    pointers: ClassVar[tuple[str, ...]] = ()  # the fields that follow from the input
    narrow: ClassVar[tuple[str, ...]] = ()  # the 32-bit fields of which Linux keeps 16
    derived: ClassVar[tuple[str, ...]] = ()  # others that do, unless they are set
    writes_packets: bool
    metadata: u32  # the bytes of the packet's window that lie ahead of `data`
    is_bare: bool  # its packet is in no socket buffer, so no helper loads from it
    struct: GuestStruct
    redirect_kind: u8
    _redirect_target: u64
    _redirect_flags: u64
    _redirect_map: u64  # where its record is

    def __init__(self, memory: Memory, run: Invocation, entry: Entry) -> None:
        super().__init__(memory, run, entry)
        self.struct = GuestStruct(memory, self.shape)
        self.address = self.struct.address
        self._structs = {"": self.struct}
        self._configured: Mapping[str, Any] | None = None
        self.mem = b""
        self.writes_packets = (
            self.type.name in _PACKET_WRITERS or "lwt_xmit" in self.function.section
        )

    @property
    def redirect(self) -> Redirect | None:
        if not self.redirect_kind:
            return None
        kind, map_ = REDIRECT_KINDS[self.redirect_kind], record_at(Map, self._redirect_map)
        name = None if map_ is None else map_.name
        return Redirect(kind, self._redirect_target, self._redirect_flags, name)

    @compiled
    def redirect_to(self, kind: int, target: int, flags: int = 0, map_: Map | None = None) -> None:
        self.redirect_kind, self._redirect_target, self._redirect_flags = kind, target, flags
        self._redirect_map = address_of(map_)

    @property
    def fields(self) -> Mapping[str, Any]:
        """Every field, as the program left it."""
        return Fields(self._layout(), bytearray().join(s.storage for s in self._structs.values()))

    def attach(self, name: str, shape: Shape) -> GuestStruct:
        self._structs[name] = struct = GuestStruct(self.memory, shape)
        struct.following, self.struct.following = self.struct.following, struct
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
            self.make_templates(self._passed_on(fields) if self._is_whole(fields) else fields)

    @compiled
    def load(self, frame: Bytes) -> None:
        self.redirect_kind = NOWHERE
        struct: GuestStruct | None = self.struct
        while struct is not None:
            struct.reset()
            struct = struct.following

    def is_given(self, name: str) -> bool:
        struct, field = self._locate(name)
        return any(0 <= start - field.offset < field.size for start in struct.given[::2])

    @compiled
    def restore_given(self) -> None:
        """What the user set wins over what `load` took from the packet."""
        struct: GuestStruct | None = self.struct
        while struct is not None:
            for n in range(0, len(struct.given), 2):
                start, end = struct.given[n], struct.given[n + 1]
                struct.storage[start:end] = struct.template[start:end]
            struct = struct.following

    def make_templates(self, given: Mapping[str, Any]) -> None:
        for name, struct in self._structs.items():
            struct.template[:], struct.given = bytes(len(struct.template)), array(u32, 0)
            if name in self.struct.layout.fields:
                self._set(name, struct.address)
        for path, value in self.defaults_for_program().items():
            self._set(path, value)
        layout = self._layout() if given else self.struct.layout
        for path, value in given.items():
            if (name := layout[path].name) in self.pointers:
                raise UsageError(f"{name} points into the input, so it cannot be set")
            self._set(name, value, is_given=True)
            is_narrow = name in self.narrow and not self.has_old_rules
            if is_narrow and self.struct.layout[name].read(self.struct.template) >> 16:
                raise InputError(f"{name}: {value} does not fit in 2 bytes")
        for own, attached in self.mirrors.items():
            source, copy = (own, attached) if self.is_given(own) else (attached, own)
            struct, field = self._locate(source)
            self._set(copy, field.read(struct.template), is_given=self.is_given(source))

    def _is_whole(self, fields: Mapping[str, Any]) -> bool:
        return fields.keys() >= self.struct.layout.fields.keys()

    def _passed_on(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """From the program that left them, but for what belongs to its input and its structs."""
        stale = {*self.pointers, *self.derived, *self._structs}
        stale.update(self.mirrors[name] for name in stale & self.mirrors.keys())
        kept = {name: value for name, value in fields.items() if name not in stale}
        data, metadata = fields.get("data"), fields.get("data_meta")
        if isinstance(data, int) and isinstance(metadata, int):
            kept["data_meta"] = data - metadata if metadata > MAX_PACKET_BYTES else metadata
        return kept

    def _set(self, path: str, value: object, *, is_given: bool = False) -> None:
        struct, field = self._locate(path)
        field.write(struct.template, value)
        if is_given:
            struct.given = grown(struct.given, u32, len(struct.given) + 2)
            struct.given[-2], struct.given[-1] = field.span.start, field.span.stop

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
