"""The context of a flow dissector, whose result is the keys of a packet's flow."""

from typing import ClassVar

from emu.ebpf.contexts.flows import ETHERNET_BYTES
from emu.ebpf.contexts.skb import DATA, DATA_END, SK_BUFF
from emu.ebpf.contexts.structs import GuestStruct, PacketContext, Shape
from emu.ebpf.runtime.fields import Field, Layout
from emu.ebpf.runtime.invocation import Entry, Invocation
from emu.ebpf.runtime.memory import Bytes, Memory
from emu.jit import compiled, store

_KEYS = Layout.parse(
    "bpf_flow_keys",
    "u16 nhoff thoff addr_proto; u8 is_frag is_first_frag is_encap ip_proto;"
    "be16 n_proto sport dport; ip6 ipv6_src ipv6_dst; u32 flags; be32 flow_label",
)
_KEYS_PROTOCOL = _KEYS.offset("n_proto")
_IPV4_KEYS = (Field("ipv4_src", 16, 4, kind="ip"), Field("ipv4_dst", 20, 4, kind="ip"))
_FLOW_KEYS = Shape(Layout(_KEYS.name, (*_KEYS.fields.values(), *_IPV4_KEYS)), _KEYS.size, True)


class FlowDissector(PacketContext):
    shape = Shape(SK_BUFF, SK_BUFF.size)
    defaults: ClassVar = {"flow_keys.nhoff": ETHERNET_BYTES, "flow_keys.thoff": ETHERNET_BYTES}
    pointers, derived = ("data", "data_end"), ("flow_keys.n_proto",)
    is_bare = True
    _keys: GuestStruct

    def __init__(self, memory: Memory, run: Invocation, entry: Entry) -> None:
        super().__init__(memory, run, entry)
        self._keys = self.attach("flow_keys", _FLOW_KEYS)
        self.is_reloaded = not self.has_old_rules

    @compiled
    def load(self, frame: Bytes) -> None:
        super().load(frame)
        packet, words = self.packet, self.struct.words
        packet.load(frame, 0)
        words[DATA], words[DATA_END] = packet.address, packet.address + len(frame)
        self.reload()

    @compiled
    def reload(self) -> None:
        self._keys.reset()
        protocol = int.from_bytes(self.packet.window()[12:ETHERNET_BYTES], "big")
        store(self._keys.storage, _KEYS_PROTOCOL, 2, protocol, "big")
        self.restore_given()

    def output(self) -> bytes:
        """The flow keys, with their offsets brought inside the packet, as the test run has it."""
        keys, lowest = bytearray(self._keys.storage[: _KEYS.size]), ETHERNET_BYTES
        for name in ("nhoff", "thoff"):
            lowest = min(max(self._keys[name], lowest), self.packet.size)
            _KEYS[name].write(keys, lowest)
        return bytes(keys)
