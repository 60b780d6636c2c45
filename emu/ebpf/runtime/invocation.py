"""The invocation that is running, and what every program type's context has."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from emu.ebpf.isa.integers import U32, WORD
from emu.ebpf.runtime import cells
from emu.ebpf.runtime.memory import Bytes, Memory
from emu.ebpf.runtime.packet import Packet
from emu.ebpf.runtime.program_types import ProgramType
from emu.ebpf.runtime.programs import LoadedProgram
from emu.errors import Fault
from emu.instrument.image import Instruction
from emu.jit import Array, Record, compiled, u64, virtual
from emu.loaders.bpf.specs import Function

# From 02:00:00:00:00:02, 198.51.100.1 port 49152, to 02:00:00:00:00:01, 192.0.2.1 port 80.
DEFAULT_FRAME = bytes.fromhex(
    "020000000001 020000000002 0800"
    "45000032 00014000 40064e8f c6336401 c0000201"
    "c0000050 00000001 00000000 5002ffff 03510000"
) + bytes(10)
DEFAULT_FRAME_TEXT = "a 64-byte TCP SYN from 198.51.100.1:49152 to 192.0.2.1:80"
# Where `kept` may change a value: queue_mapping, user_port, tc_index and tc_classid.
NARROW_OFFSETS = (12, 24, 44, 72)
LINK, NETWORK = 0, 1
SomeContext = TypeVar("SomeContext", bound="ProgramContext")


class Entry(NamedTuple):
    """A function, as a program of some type."""

    program: LoadedProgram
    function: Function
    type: ProgramType


class Tier(Record):
    """What runs an invocation."""

    is_constant = True  # a snapshot leaves its code alone

    @virtual
    def call(self, pc: int, r1: int, r2: int, r3: int, r4: int, r5: int, depth: int) -> int:
        """Run a routine and give r0. The count so far is in its cell, and is left there.

        When it raises, the abort cells say where the run was.
        """
        raise NotImplementedError

    def unreached(self, ins: Instruction, phase: cells.Phase) -> int:
        raise NotImplementedError


class ProgramContext(Record):
    """One program's context. `configure` comes once for a batch, then `load` for each input.

    The repeats of an input share one `load`, as they do in the kernel's test run.
    """

    takes_packets = True
    default_frame = DEFAULT_FRAME
    default_input = DEFAULT_FRAME_TEXT  # ends the sentence "no input given; used ..."
    value_mask: u64 = 0xFFFFFFFF
    has_old_rules: bool
    has_kernel_structs: bool  # it hands those to networking helpers, in place of a context
    is_reloaded: bool
    has_passing_socket: bool  # each input comes on a new one
    address: u64
    memory: Memory
    packet: Packet
    _cells: Array[u64]

    def __init__(self, memory: Memory, run: Invocation, entry: Entry) -> None:
        self.memory, self.packet, self._cells = memory, run.packet, run.cells
        self.has_old_rules = run.has_old_rules
        self.has_kernel_structs = entry.type.is_tracing and not run.has_old_rules
        self.program, self.function, self.type = entry

    def configure(self, fields: Mapping[str, Any], mem: bytes | None) -> None:
        """Take the user's `--ctx` fields (plain data, or text as typed) and `--mem` bytes."""
        raise NotImplementedError

    @virtual
    def load(self, frame: Bytes) -> None:
        """Set up the context and the packet for one input."""
        raise NotImplementedError

    @virtual
    @compiled
    def data(self) -> memoryview:
        """The whole packet from `data` on, with the fragments that only helpers reach."""
        return self.packet.window()

    def output(self) -> bytes | None:
        """The packet as it is now."""
        return bytes(self.packet.window()) if self.takes_packets else None

    @virtual
    @compiled
    def kept(self, offset: int, value: int) -> int:
        """What a 32-bit field holds once the program has stored `value` in it."""
        return value

    @virtual
    def reload(self) -> None:
        """Before each further repeat, if it `is_reloaded`."""

    @virtual
    @compiled
    def header(self, which: int) -> memoryview:
        """The linear part from the LINK or the NETWORK header on; empty if there is none."""
        return self.packet.storage[:0]

    @virtual
    @compiled
    def legacy_bytes(self, offset: int, size: int) -> memoryview:
        """For a legacy packet load; fewer than `size` bytes end the routine."""
        raise Fault(f"{self.type.name} programs have no legacy packet loads", kind="instruction")

    @compiled
    def set_arguments(self, first: int, second: int = 0) -> None:
        self._cells[cells.ARGUMENT_1], self._cells[cells.ARGUMENT_2] = first, second


class Invocation(Record):
    """The context, packet and frames of the program that runs, or last ran.

    One object serves every invocation of a kernel, so compiled code can hold on to it.
    """

    context: ProgramContext
    tier: Tier
    max_frames: u64 = cells.MAX_CALL_FRAMES
    packet: Packet
    cells: Array[u64]
    has_old_rules: bool  # it replays a trace of 0.1.0, whose helpers differed from Linux

    def __init__(self, memory: Memory, budget: int) -> None:
        self.cells, self.budget = cells.new_cells(), budget
        self.packet = Packet(memory)  # first, so that 32-bit fields can point into it
        self.undone = 0  # invocations that tools have counted, and a restore has taken back

    @property
    @compiled
    def index(self) -> int:
        """Of the one that is running, or else of the next."""
        return self.cells[cells.INVOCATION]

    @property
    @compiled
    def size_mask(self) -> int:
        """For the sizes and offsets that Linux has widened."""
        return U32 if self.has_old_rules else WORD

    @property
    def reported_index(self) -> int:
        return self.index + self.undone

    @compiled(inline=True)
    def context_at(self, address: int, kind: type[SomeContext]) -> SomeContext:
        """The context that a helper was passed, which must be the program's own."""
        context = self.context
        if not isinstance(context, kind):
            raise Fault(f"this helper is not for {context.type.name} programs", kind="helper")
        if address != context.address:
            raise Fault(f"this helper takes the program's context, not {address:#x}", kind="helper")
        return context
