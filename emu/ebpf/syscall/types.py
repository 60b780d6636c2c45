"""BTF: what clients load, and the host's, whose numbers they use for kfuncs and hooks."""

from functools import cached_property
from typing import Any

from emu.ebpf.api.steps import Do
from emu.ebpf.runtime.errno import E2BIG, EINVAL
from emu.ebpf.syscall import steps
from emu.ebpf.syscall.client import Client, Refusal, Struct, require, write_log
from emu.ebpf.syscall.objects import Held, Objects
from emu.errors import InputError
from emu.loaders.btf.reader import Btf

_LOAD = Struct("Q:data,log I:size,log_size,log_level,log_true_size")
_MOST_BYTES = 16 << 20
_HOST_TYPES = "/sys/kernel/btf/vmlinux"


class HeldTypes(Held):
    kind = "btf"
    info_layout = Struct("Q:btf I:btf_size,id Q:name I:name_len,kernel_btf")

    def __init__(self, data: bytes, btf: Btf) -> None:
        self.data, self.btf = data, btf
        self.is_in_kernel = False

    def info(self, client: Client, asked: Any) -> dict[str, Any]:
        client.write(asked.btf, self.data[: asked.btf_size])
        if asked.name and asked.name_len:
            client.write(asked.name, b"\0")
        return {"btf": asked.btf, "btf_size": len(self.data), "id": self.id, "name": asked.name}


class Types:
    def __init__(self, client: Client, objects: Objects, do: Do) -> None:
        self._client, self._objects, self._do = client, objects, do
        self._has_shared_host = False

    def load(self) -> int:
        given = self._client.arguments(_LOAD)
        require(given.size <= _MOST_BYTES, E2BIG)
        data = self._client.read(given.data, given.size)
        try:
            btf = Btf(data)
            require(btf.little_endian)
            for each in btf:
                btf.size_of(each.id)
                for type_id in (each.target, *(member.type_id for member in each.members)):
                    btf[type_id]
        except InputError as error:
            write_log(self._client, given.log, given.log_size, str(error))
            raise Refusal(EINVAL) from None
        self._objects.tidy()
        return self._objects.open(self._objects.add(HeldTypes(data, btf)))

    def number_for_step(self, held: HeldTypes | None) -> int:
        """The kernel gets only the types that a map or program uses."""
        if held and not held.is_in_kernel:
            self._do(steps.AddTypes(number=held.id, data=held.data))
            held.is_in_kernel = True
        return held.id if held else 0

    def host_name(self, type_id: int) -> str:
        if not self._host_data:
            raise InputError(f"it names a type of the kernel, and there is no {_HOST_TYPES}")
        return self._host[type_id].name

    def share_host(self) -> None:
        """Clients relocate against the host's types, so the kernel's structs must match them."""
        if not self._has_shared_host and self._host_data:
            self._do(steps.AddTypes(number=0, data=self._host_data))
            self._has_shared_host = True

    @cached_property
    def _host(self) -> Btf:
        return Btf(self._host_data)

    @cached_property
    def _host_data(self) -> bytes:
        try:
            with open(_HOST_TYPES, "rb") as file:
                return file.read()
        except OSError:
            return b""
