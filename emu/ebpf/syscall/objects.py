"""Maps, programs and BTF as clients hold them: by descriptor, id or pin."""

from __future__ import annotations

import fcntl
import os
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, TypeVar

from emu.ebpf.maps.flags import RDONLY, WRONLY
from emu.ebpf.runtime.errno import EINVAL
from emu.ebpf.syscall.client import Client, Refusal, Struct
from emu.ebpf.syscall.express import Express
from emu.ebpf.syscall.seccomp import Listener

_ACCESS = {0: os.O_RDWR, RDONLY: os.O_RDONLY, WRONLY: os.O_WRONLY}
_LEAST_BETWEEN_SWEEPS = 32


class Held:
    """Each is a file in memory. Clients' descriptors lock it, which tells when all are gone."""

    kind: str  # bpftool looks for it in the file's name
    info_layout: Struct
    id = file = 0
    is_restricted = False  # some descriptor cannot both read and write

    def holds(self) -> Iterable[Held]:
        return ()

    def info(self, client: Client, asked: Any) -> dict[str, Any]:
        """Its fields of `info_layout`. It fills the buffers that `asked` has."""
        raise NotImplementedError

    def free(self) -> None:
        os.close(self.file)

    def is_open(self) -> bool:
        try:
            fcntl.flock(self.file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        fcntl.flock(self.file, fcntl.LOCK_UN)
        return False


SomeHeld = TypeVar("SomeHeld", bound=Held)


class Objects:
    def __init__(self, listener: Listener, client: Client, express: Express) -> None:
        self._listener, self._client, self._express = listener, client, express
        self.by_file: dict[str, Held] = {}
        self.by_id: dict[str, dict[int, Held]] = defaultdict(dict)  # of each kind
        self.pins: dict[object, tuple[Held, int | None]] = {}  # each with its file, if it has one
        self.in_use: list[Held] = []  # by a call that is under way
        self._last_ids: dict[str, int] = defaultdict(int)
        self._sweep_at = _LEAST_BETWEEN_SWEEPS

    def add(self, held: SomeHeld) -> SomeHeld:
        held.id = self._last_ids[held.kind] = self._last_ids[held.kind] + 1
        held.file = os.memfd_create(f"{held.kind}:{held.id}", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        self.by_file[os.readlink(f"/proc/self/fd/{held.file}")] = held
        self.by_id[held.kind][held.id] = held
        return held

    def open(self, held: Held, flags: int = 0) -> int:
        """A new descriptor in the client."""
        if flags not in _ACCESS:
            raise Refusal(EINVAL)
        if flags:
            held.is_restricted = True
            self._express.admit(held.id, None)
        descriptor = os.open(f"/proc/self/fd/{held.file}", _ACCESS[flags])
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        return self._listener.give(self._client.call, descriptor)

    def at(self, descriptor: int, kind: type[SomeHeld]) -> SomeHeld:
        held = self.by_file.get(self._client.file_name(descriptor))
        if not isinstance(held, kind):
            raise Refusal(EINVAL)
        return held

    def tidy(self) -> None:
        """Before a call that makes an object."""
        if len(self.by_file) >= self._sweep_at:
            self.sweep()

    def sweep(self) -> None:
        """Free all that nothing holds."""
        for key, (_, file) in list(self.pins.items()):
            if file is not None and not os.fstat(file).st_nlink:
                os.close(file)
                del self.pins[key]
        reached = [*self.in_use, *(held for held, _ in self.pins.values())]
        reached += filter(Held.is_open, self.by_file.values())
        alive = set()
        while reached:
            if (held := reached.pop()) not in alive:
                alive.add(held)
                reached += held.holds()
        for name, held in list(self.by_file.items()):
            if held not in alive:
                del self.by_file[name], self.by_id[held.kind][held.id]
                self._express.admit(held.id, None)
                held.free()
        self._sweep_at = 2 * len(self.by_file) + _LEAST_BETWEEN_SWEEPS

    def close(self) -> None:
        for file in (*(h.file for h in self.by_file.values()), *(f for _, f in self.pins.values())):
            if file is not None:
                os.close(file)
