"""All that changes an eBPF machine. The tags and fields are those of every trace."""

from collections.abc import Callable, Mapping
from typing import Any, Self

from emu.instrument.steps import Step
from emu.loaders.capture.packets import RECORD, PacketBatch

Do = Callable[[Step], Any]  # a machine's `do`


class RunBatch(Step, do="run"):
    program: str
    records: bytes
    packets: int
    tick: int
    progress: float | None = None
    padded: int = 0  # how many of the packets a snap length had cut
    repeat: int
    ctx: Mapping[Any, Any]
    mem: bytes | None = None
    keep: bool = False
    shift: int = 0  # from the packets' times to the kernel's clock
    # For the pieces of a split step, as the repeats of a packet share one loading of it.
    owed: int | None = None  # it goes on from the piece before, whose packet runs so often more
    short: int = 0  # the last packet's repeats that are left to the next piece

    @property
    def batch(self) -> PacketBatch:
        return PacketBatch(self.records, self.packets, self.tick, self.progress)

    @property
    def invocations(self) -> int:
        return (self.owed or 0) + self.packets * self.repeat - self.short

    def split(self, invocations: int) -> tuple[Self, Self]:
        owed = min(self.owed or 0, invocations)
        packets = -((owed - invocations) // max(self.repeat, 1))
        head, rest = self.cut(packets)
        head.owed = None if self.owed is None else owed
        head.short = owed + packets * self.repeat - invocations
        rest.short *= bool(rest.packets)
        rest.owed = self.invocations - invocations - rest.packets * self.repeat + rest.short
        return head, rest

    def cut(self, packets: int) -> tuple[Self, Self]:
        """Two copies, which have so many of the packets and the rest."""
        records, end = self.records, 0
        for _ in range(min(packets, self.packets)):
            if end + RECORD.size > len(records):  # damage, which shows when a piece is checked
                break
            end += RECORD.size + RECORD.unpack_from(records, end)[2]
        head, rest = type(self)(**vars(self)), type(self)(**vars(self))
        head.records, head.packets = records[:end], packets
        rest.records, rest.packets = records[end:], self.packets - packets
        head.padded = min(self.padded, packets)
        rest.padded = self.padded - head.padded
        return head, rest


class SetGlobal(Step, do="global"):
    name: str
    value: bytes


class SetMock(Step, do="mock"):
    name: str
    value: int | None = None
    asks: bool = False


class Write(Step, do="write"):
    address: int
    data: bytes


class Note(Step, do="note"):
    text: str


class ShowMaps(Step, do="map", action="show"):
    """Put maps and globals in the report."""


class MapStep(Step, do="map"):
    name: str


class Update(MapStep, action="update"):
    """Keys and values are each laid end to end."""

    keys: bytes
    values: bytes
    flags: int


class UpdateOnCpu(MapStep, action="cpu"):
    key: bytes
    cpu: int
    value: bytes


class SetBits(MapStep, action="bits"):
    """Of a bloom filter, beside those that it has."""

    bits: bytes


class Delete(MapStep, action="delete"):
    key: bytes


class Clear(MapStep, action="clear"):
    pass


class Create(MapStep, action="create"):
    inner: str
    entries: int


class Push(MapStep, action="push"):
    values: list[bytes]
    flags: int


class Pop(MapStep, action="pop"):
    pass


class Read(MapStep, action="read"):
    pass


class SetReader(MapStep, action="reader"):
    value: bool


class SetEventType(MapStep, action="type"):
    value: str | None = None


class KernelStep(Step, do="kernel"):
    """A change to what tracing programs look into."""


class New(KernelStep, action="new"):
    type: str | None = None
    value: Any = None
    user: Any = False


class Store(KernelStep, action="write"):
    address: int
    value: Any = None
    type: str | None = None


class NewTask(KernelStep, action="new_task"):
    fields: Mapping[Any, Any]


class UpdateTask(KernelStep, action="task"):
    task: int
    fields: Mapping[Any, Any]


class BuildTask(KernelStep, action="task_address"):
    task: int


class Switch(KernelStep, action="switch"):
    task: int


class Symbol(KernelStep, action="symbol"):
    name: str
    address: int | None = None


ALL = (
    *(RunBatch, SetGlobal, SetMock, Write, Note, ShowMaps),
    *MapStep.__subclasses__(),
    *KernelStep.__subclasses__(),
)
