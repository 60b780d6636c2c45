"""When to put a checkpoint in a trace."""

from collections import Counter

from emu.instrument.guest import Machine, Tracker
from emu.instrument.tracefile.plain import new_packer
from emu.instrument.tracefile.writer import TraceWriter

# In bytes of steps. A replay runs those before the base, and those after its checkpoint.
BEFORE_BASE, SPACING = 1 << 19, 12 << 20
_SHARE = 8  # the steps since the last checkpoint are at least so many times its size


class Checkpoints:
    """Each has the changes since a base, over steps that all make invocations."""

    def __init__(self, machine: Machine, writer: TraceWriter, returns: Counter[int]) -> None:
        self._machine, self._writer, self._returns = machine, writer, returns
        self._delay = BEFORE_BASE
        self.start_again()

    def start_again(self) -> None:
        """Something has happened that a replay must not leave out."""
        self._base: tuple[int, Tracker] | None = None
        self._bytes, self._due = 0, self._delay

    def count(self, size: int) -> None:
        self._bytes += size

    def consider(self, invocations: int) -> None:
        """Between steps."""
        if self._bytes < self._due:
            return
        if self._base and (changes := self._base[1]()) is not None:
            record = {"returns": dict(self._returns), "guest": changes}
            if (cost := _SHARE * len(new_packer().pack(record))) <= self._bytes:
                self._writer.write("checkpoint", {"first": self._base[0], "end": invocations})
                self._writer.write("changes", record)
                self._bytes = 0
            self._due = max(cost, self._bytes + SPACING)
            return
        self._delay = SPACING  # a base takes a while, so no more are taken than checkpoints
        self.start_again()
        if tracker := self._machine.track():
            self._base = invocations, tracker
        else:
            self._due = 1 << 62
