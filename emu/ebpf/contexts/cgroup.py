"""The contexts of cgroup programs that have nothing to do with sockets."""

from typing import ClassVar

from emu.ebpf.contexts.structs import Shape, StructContext
from emu.ebpf.contexts.xdp import PAGE
from emu.ebpf.runtime.fields import Layout
from emu.ebpf.runtime.invocation import ProgramContext
from emu.ebpf.runtime.memory import Bytes

_READ, _CHARACTER_DEVICE = 2, 2


class Device(StructContext):
    shape = Shape(Layout.parse("bpf_cgroup_dev_ctx", "u32 access_type major minor; s32 retval"), 12)
    defaults: ClassVar = {"access_type": _READ << 16 | _CHARACTER_DEVICE, "major": 1, "minor": 3}
    default_input = "a read of /dev/null, character device 1:3"


class Sysctl(StructContext):
    shape = Shape(
        Layout.parse(
            "bpf_sysctl",
            f"u32 write file_pos; s32 retval; char name[256] value[{PAGE}] new_value[{PAGE}]",
        ),
        8,
        writable=True,
    )
    defaults: ClassVar = {"name": "net/ipv4/ip_forward", "value": "0\n"}
    default_input = "a read of net/ipv4/ip_forward"

    def load(self, frame: Bytes) -> None:
        super().load(frame)
        self.struct["write"] = self.is_given("new_value")
        self.restore_given()


CONTEXTS: dict[str, type[ProgramContext]] = {"cgroup_device": Device, "cgroup_sysctl": Sysctl}
