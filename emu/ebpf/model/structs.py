"""The fields of the kernel's own structs, which tracing programs hand to networking helpers."""

from emu.ebpf.model.memory import KernelMemory
from emu.ebpf.runtime.programs import Programs
from emu.jit import Record


class KernelStructs(Record):
    """A field that the types lack is 0, as is any that the user has not set."""

    def __init__(self, kernel: KernelMemory, programs: Programs) -> None:
        self._kernel, self._programs = kernel, programs

    def read(self, struct: str, address: int, name: str, size: int) -> int:
        btf = self._programs.kernel_btf
        layout = btf and btf.find(struct)
        member = btf.member(layout.id, name) if btf and layout else None
        return self._kernel.load(address + member.offset, size) if member else 0

    def skb_data(self, skb: int) -> int:
        return self.read("sk_buff", skb, "data", 8)

    def skb_length(self, skb: int) -> int:
        return self.read("sk_buff", skb, "len", 4)

    def xdp_data(self, xdp: int) -> int:
        return self._kernel.load(xdp, 8)

    def xdp_length(self, xdp: int) -> int:
        return max(self._kernel.load(xdp + 8, 8) - self.xdp_data(xdp), 0)
