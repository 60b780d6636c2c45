"""The invocation that is running, and what every program type's context has."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from emu.ebpf.isa.table import FRAME_BYTES
from emu.ebpf.runtime import cells
from emu.ebpf.runtime.memory import Memory, Space
from emu.ebpf.runtime.packet import Packet
from emu.ebpf.runtime.program_types import ProgramType
from emu.ebpf.runtime.programs import LoadedProgram
from emu.errors import Fault
from emu.instrument.image import Instruction
from emu.loaders.bpf.specs import Function

# From 02:00:00:00:00:02, 198.51.100.1 port 49152, to 02:00:00:00:00:01, 192.0.2.1 port 80.
DEFAULT_FRAME = bytes.fromhex(
    "020000000001 020000000002 0800"
    "45000032 00014000 40064e8f c6336401 c0000201"
    "c0000050 00000001 00000000 5002ffff 03510000"
) + bytes(10)
DEFAULT_FRAME_TEXT = "a 64-byte TCP SYN from 198.51.100.1:49152 to 192.0.2.1:80"
SomeContext = TypeVar("SomeContext", bound="ProgramContext")


class FrameRule(NamedTuple):
    """For frames whose first 16 bytes, as a little-endian number, have `value` under `mask`."""

    mask: int
    value: int
    copies: tuple[tuple[memoryview, bytearray | slice], ...] = ()  # a slice is of the frame


class NativeLayout(NamedTuple):
    """A `load` that is simple enough for the native loop to do by itself.

    For a frame whose length is in `sizes`: put it in the packet behind `headroom` zeros, copy
    `template` to `context`, and add the length to the 32-bit field at each offset of `plus_size`.
    Then make the copies of each of `rules` that matches. The window leaves out the frame's first
    `skipped` bytes, and a frame that matches `unless` goes to `load`. Only the content of the
    bytearrays may change afterwards, and `configure` must set the arguments; it may also switch
    the context's layout to None and back.
    """

    sizes: range
    headroom: int
    context: Space
    template: bytearray
    plus_size: tuple[int, ...]
    skipped: int = 0
    rules: tuple[FrameRule, ...] = ()
    unless: FrameRule | None = None


class Entry(NamedTuple):
    """A function, as a program of some type."""

    program: LoadedProgram
    function: Function
    type: ProgramType


class Tier(Protocol):
    """What runs an invocation, as `engine.executor` describes it."""

    def call(
        self, pc: int, arguments: Sequence[int], depth: int, count: int
    ) -> tuple[int, int]: ...

    def unreached(self, ins: Instruction, phase: cells.Phase) -> int: ...


class Invocation:
    """The context, packet and frames of the program that runs, or last ran.

    One object serves every invocation of a kernel, so compiled code can hold on to it.
    """

    context: ProgramContext
    tier: Tier

    def __init__(self, memory: Memory, budget: int) -> None:
        self.cells, self.budget = cells.new_cells(), budget
        self.packet = Packet(memory)  # first, so that 32-bit fields can point into it
        self.stack = memory.allocate("stack frame {}".format, FRAME_BYTES, cells.STACK_FRAMES)
        self.undone = 0  # invocations that tools have counted, and a restore has taken back

    @property
    def index(self) -> int:
        """Of the one that is running, or else of the next."""
        return self.cells[cells.INVOCATION]

    @property
    def reported_index(self) -> int:
        return self.index + self.undone

    def context_at(self, address: int, kind: type[SomeContext]) -> SomeContext:
        """The context that a helper was passed, which must be the program's own."""
        context = self.context
        if not isinstance(context, kind):
            raise Fault(f"this helper is not for {context.type.name} programs", kind="helper")
        if address != context.address:
            raise Fault(f"this helper takes the program's context, not {address:#x}", kind="helper")
        return context


class ProgramContext(ABC):
    """One program's context. `configure` comes once for a batch, then `load` for each input.

    The repeats of an input share one `load`, as they do in the kernel's test run. Native code may
    go from one invocation to the next without Python, so other state that lasts one invocation
    must be reset when `Invocation.index` is seen to have changed.
    """

    takes_packets = True
    default_frame = DEFAULT_FRAME
    default_input = DEFAULT_FRAME_TEXT  # ends the sentence "no input given; used ..."
    value_mask = 0xFFFFFFFF
    native_layout: NativeLayout | None = None
    address = 0

    def __init__(self, memory: Memory, run: Invocation, entry: Entry) -> None:
        self.memory, self.packet, self._cells = memory, run.packet, run.cells
        self.program, self.function, self.type = entry

    @abstractmethod
    def configure(self, fields: Mapping[str, Any], mem: bytes | None) -> None:
        """Take the user's `--ctx` fields (plain data, or text as typed) and `--mem` bytes."""

    @abstractmethod
    def load(self, frame: bytes) -> None:
        """Set up the context and the packet for one input."""

    def output(self) -> bytes | None:
        """The packet as it is now."""
        return bytes(self.packet.window()) if self.takes_packets else None

    def legacy_bytes(self, offset: int, size: int) -> bytes:
        """For a legacy packet load; fewer than `size` bytes end the routine."""
        raise Fault(f"{self.type.name} programs have no legacy packet loads", kind="instruction")

    def set_arguments(self, first: int, second: int = 0) -> None:
        self._cells[cells.ARGUMENT_1], self._cells[cells.ARGUMENT_2] = first, second
