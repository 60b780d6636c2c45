"""`struct xdp_md`, over a page that is laid out as in the kernel's test run."""

from collections.abc import Mapping
from typing import Any, ClassVar

from emu.ebpf.contexts.structs import PacketContext, Shape
from emu.ebpf.runtime.fields import Layout
from emu.ebpf.runtime.memory import Bytes
from emu.errors import InputError
from emu.jit import compiled, u32

PAGE = 4096
HEADROOM = 256
PAGE_END = PAGE - 320  # the kernel keeps the list of fragments behind this
MAX_METADATA = 216  # the headroom, less the kernel's own record of the frame
_LINEAR = PAGE_END - HEADROOM

XDP_MD = Layout.parse(
    "xdp_md", "u32 data data_end data_meta ingress_ifindex rx_queue_index egress_ifindex"
)
_DATA, _DATA_END, _DATA_META = range(3)  # the struct's first words


def metadata_size(size: int) -> int:
    """What the user's `data_meta=N` asks for: the packet's first N bytes are metadata."""
    if size % 4 or size > MAX_METADATA:
        raise InputError(
            f"data_meta is the size of the metadata: a multiple of 4, up to {MAX_METADATA}"
        )
    return size


class Xdp(PacketContext):
    """The window holds the metadata and the linear part; the fragments lie just behind it."""

    shape = Shape(XDP_MD, XDP_MD.size)
    defaults: ClassVar = {"ingress_ifindex": 1}
    pointers = ("data", "data_end")
    fragment_bytes: u32

    def make_templates(self, given: Mapping[str, Any]) -> None:
        super().make_templates(given)
        words, start = memoryview(self.struct.template).cast("I"), self.packet.address
        words[_DATA] = start + metadata_size(words[_DATA_META])
        words[_DATA_END] = words[_DATA_META] = start

    @compiled
    def load(self, frame: Bytes) -> None:
        super().load(frame)
        self.packet.load(frame, HEADROOM)
        linear = min(len(frame), _LINEAR)
        self.place(
            HEADROOM, self.struct.words[_DATA] - self.packet.address, linear, len(frame) - linear
        )

    @compiled
    def place(self, start: int, metadata: int, size: int, fragment_bytes: int) -> None:
        """Show `size` bytes from `start` of the page, of which the first are `metadata`."""
        packet, words = self.packet, self.struct.words
        packet.move(start, size)
        words[_DATA], words[_DATA_END] = packet.address + metadata, packet.address + size
        self.metadata, self.fragment_bytes = metadata, fragment_bytes

    @compiled
    def data(self) -> memoryview:
        return self.with_metadata()[self.metadata :]

    def output(self) -> bytes:
        return self.with_metadata().tobytes()

    @compiled
    def with_metadata(self) -> memoryview:
        packet = self.packet
        start = packet.start
        return packet.storage[start : start + packet.size + self.fragment_bytes]
