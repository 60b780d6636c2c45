"""`struct bpf_nf_ctx`, which points at the kernel's own structs."""

from collections.abc import Mapping
from typing import Any, ClassVar

from emu.ebpf.contexts.flows import ETHERNET_BYTES, IPV4, IPV6, find_transport, swap16
from emu.ebpf.contexts.skb import Skb
from emu.ebpf.contexts.structs import Shape
from emu.ebpf.model.types import Types
from emu.ebpf.runtime.fields import Layout
from emu.ebpf.runtime.invocation import Entry, Invocation
from emu.ebpf.runtime.memory import Bytes, Memory

_LOCAL_OUT = 3  # the hook of the kernel's test run; those before it have an input device
_FORWARD = 2  # this and those after it have an output device
_FAMILIES = {IPV4: 2, IPV6: 10}
_VERSIONS = {4: IPV4, 6: IPV6}
_STATE = Layout.parse("nf_hook_state", "u8 hook pf")
# For a program with no BTF of them: the offset and size of each field.
_PLAIN = {
    "bpf_nf_ctx": {"state": (0, 8), "skb": (8, 8)},
    "nf_hook_state": {"hook": (0, 1), "pf": (1, 1), "in": (8, 8), "out": (16, 8)},
}


class _KernelStruct:
    """Laid out as the program's relocations find it, with whichever of the fields it has."""

    def __init__(self, memory: Memory, types: Types, name: str, fields: str) -> None:
        of = types.find(f"struct {name}")
        self._places = {} if of else _PLAIN.get(name, {})
        for field in fields.split():
            if of and types.has_path(of, field):
                place = types.place(of, field)
                self._places[field] = place.offset, place.type.size
        size = types.room_for(of) if of else max(map(sum, self._places.values()), default=0)
        self._space = memory.allocate(f"struct {name}", size, writable=False)
        self.address = self._space.first

    def set(self, values: Mapping[str, int]) -> None:
        for name, (offset, size) in self._places.items():
            value = values[name] % (1 << 8 * size)
            self._space.storage[offset : offset + size] = value.to_bytes(size, "little")


class Netfilter(Skb):
    """The packet starts at its IP header. An input may be a frame, or start there too.

    Helpers take the `sk_buff` for the context, and keep to the `__sk_buff` behind it.
    """

    defaults: ClassVar = Skb.defaults | {"state.hook": _LOCAL_OUT}

    def __init__(self, memory: Memory, run: Invocation, types: Types, entry: Entry) -> None:
        super().__init__(memory, run, entry)
        self._given_state = self.attach("state", Shape(_STATE, _STATE.size))
        self._context = _KernelStruct(memory, types, "bpf_nf_ctx", "state skb")
        self._state = _KernelStruct(memory, types, "nf_hook_state", "hook pf in out")
        self._device = _KernelStruct(memory, types, "net_device", "ifindex")
        fields = "len data_len head data tail transport_header protocol mark priority skb_iif"
        self._buffer = _KernelStruct(memory, types, "sk_buff", fields)
        self.address, self._link = self._buffer.address, b""
        self._context.set({"state": self._state.address, "skb": self.address})

    def configure(self, fields: Mapping[str, Any], mem: bytes | None) -> None:
        super().configure(fields, mem)
        self.set_arguments(self._context.address)

    def load(self, frame: Bytes) -> None:
        frame, state = bytes(frame), self._given_state
        is_frame = int.from_bytes(frame[12:14], "big") == _protocol(frame[ETHERNET_BYTES:])
        self._link = frame[: ETHERNET_BYTES * is_frame]
        packet = frame[len(self._link) :]
        protocol = _protocol(packet) or IPV4
        super().load((self._link[:12] or bytes(12)) + protocol.to_bytes(2, "big") + packet)
        state.reset()
        state["pf"] = state["pf"] or _FAMILIES[protocol]
        hook, device, own = state["hook"], self._device.address, self.struct
        devices = {"in": device * (hook < _LOCAL_OUT), "out": device * (hook >= _FORWARD)}
        self._state.set({"hook": hook, "pf": state["pf"], **devices})
        self._device.set({"ifindex": own["ifindex"]})
        self._buffer.set(
            {
                **dict.fromkeys(("head", "data"), own["data"]),
                **{name: own[name] for name in ("len", "mark", "priority")},
                "data_len": self.length - self.linear,
                "tail": self.linear,
                "transport_header": find_transport(protocol, packet, 0)[1],
                "protocol": swap16(protocol),
                "skb_iif": own["ingress_ifindex"],
            }
        )

    def output(self) -> bytes:
        return self._link + self.data()


def _protocol(packet: bytes) -> int | None:
    return _VERSIONS.get(packet[0] >> 4) if packet else None
