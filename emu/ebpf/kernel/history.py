"""A kernel's states, to go back to."""

from __future__ import annotations

from typing import NamedTuple

from emu.ebpf.kernel.kernel import Kernel
from emu.errors import UsageError
from emu.instrument.snapshot import Snapshot

STATEFUL = tuple(
    f"emu.ebpf.{folder}." for folder in ("runtime", "maps", "model", "contexts", "helpers", "api")
)


class Saved(NamedTuple):
    history: History
    state: Snapshot
    parts: frozenset[type]
    linking: object


class History:
    """Compiled code and users' views hold parts, so one that is newer than a snapshot stays, and
    goes back to how it was made."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._parts = kernel, kernel.parts.made
        self._as_made: dict[type, Snapshot] = {}
        kernel.parts.on_made = self._note

    def save(self) -> Saved:
        kernel = self._kernel
        kernel.check_idle("take a snapshot")
        state = Snapshot([*self._parts.values(), kernel.contexts], STATEFUL)
        return Saved(self, state, frozenset(self._parts), kernel.linking)

    def restore(self, saved: object) -> None:
        kernel = self._kernel
        kernel.check_idle("restore a snapshot")
        if not isinstance(saved, Saved) or saved.history is not self:
            raise UsageError("a snapshot can be restored only where it was taken")
        for kind in self._parts.keys() - saved.parts:
            self._as_made[kind].restore()
        saved.state.restore()
        kernel.memory.views.clear()
        if kernel.linking is not saved.linking:
            kernel.discard_code()
            kernel.linking = saved.linking

    def _note(self, part: object) -> None:
        others = (other for other in self._parts.values() if other is not part)
        self._as_made[type(part)] = Snapshot([part], STATEFUL, stop_at=others)
