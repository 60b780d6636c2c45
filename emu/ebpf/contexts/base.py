"""What every program type's context has."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from emu.ebpf import cells
from emu.ebpf.memory import Space
from emu.errors import Fault

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine
    from emu.ebpf.program_types import ProgramType
    from emu.loaders.bpf.specs import Function

# From 02:00:00:00:00:02, 198.51.100.1 port 49152, to 02:00:00:00:00:01, 192.0.2.1 port 80.
DEFAULT_FRAME = bytes.fromhex(
    "020000000001 020000000002 0800"
    "45000032 00014000 40064e8f c6336401 c0000201"
    "c0000050 00000001 00000000 5002ffff 03510000"
) + bytes(10)
DEFAULT_FRAME_TEXT = "a 64-byte TCP SYN from 198.51.100.1:49152 to 192.0.2.1:80"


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


class ProgramContext(ABC):
    """One program's context. `configure` comes once for a batch, then `load` for each input.

    The repeats of an input share one `load`, as they do in the kernel's test run. Native code may
    go from one invocation to the next without Python, so other state that lasts one invocation
    must be reset when `machine.invocation` is seen to have changed.
    """

    takes_packets = True
    default_frame = DEFAULT_FRAME
    default_input = DEFAULT_FRAME_TEXT  # ends the sentence "no input given; used ..."
    value_mask = 0xFFFFFFFF
    native_layout: NativeLayout | None = None
    address = 0

    def __init__(self, machine: BpfMachine, function: Function, program_type: ProgramType) -> None:
        self.machine, self.function, self.type = machine, function, program_type

    @abstractmethod
    def configure(self, fields: Mapping[str, Any], mem: bytes | None) -> None:
        """Take the user's `--ctx` fields (plain data, or text as typed) and `--mem` bytes."""

    @abstractmethod
    def load(self, frame: bytes) -> None:
        """Set up the context and the packet for one input."""

    def output(self) -> bytes | None:
        """The packet as it is now."""
        return bytes(self.machine.packet.window()) if self.takes_packets else None

    def legacy_bytes(self, offset: int, size: int) -> bytes:
        """For a legacy packet load; fewer than `size` bytes end the routine."""
        raise Fault(f"{self.type.name} programs have no legacy packet loads", kind="instruction")

    def set_arguments(self, first: int, second: int = 0) -> None:
        state = self.machine.cells
        state[cells.ARGUMENT_1], state[cells.ARGUMENT_2] = first, second
