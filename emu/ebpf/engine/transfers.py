"""Finding the memory that a helper reads and writes.

A watched helper runs as Python, with its ways to memory replaced by ones that take notes. So native
code has no trace of this.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from emu.ebpf.helpers.calls import HostCalls
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import Memory
from emu.instrument.context import Transfer
from emu.jit.language.raw import address_of

_WAYS = ("view", "read", "backing", "note")


class Transfers:
    def __init__(self, memory: Memory, run: Invocation, calls: HostCalls) -> None:
        self._memory, self._run, self._calls = memory, run, calls
        self._found: list[Transfer] = []
        self._latest: tuple[Transfer, ...] = ()

    def call(self, helper: Callable[..., int], *args: int) -> int:
        notes = _Notes(self._memory, self._run)

        def call_back(*args: int) -> int:
            """What a callback does is its own instructions' doing."""
            notes.settle()
            with _replaced(self._memory, {}), _replaced(self._calls, {}):
                result = self._calls.call_back(*args)
            notes.start()
            return result

        ways = {name: getattr(notes, name) for name in _WAYS}
        with _replaced(self._memory, ways), _replaced(self._calls, {"call_back": call_back}):
            result = helper(*args)
        notes.settle()
        self._found = notes.found
        return result

    def add(self, address: int, size: int, is_write: int) -> None:
        """For a helper that is generated code."""
        self._found.append(Transfer(address, self._memory.read(address, size), bool(is_write)))

    def publish(self) -> None:
        self._latest, self._found = tuple(dict.fromkeys(self._found)), []

    def latest(self) -> tuple[Transfer, ...]:
        return self._latest


@contextmanager
def _replaced(part: object, methods: dict[str, Any]) -> Iterator[None]:
    own = vars(part)
    former = {name: own.pop(name) for name in (*_WAYS, "call_back") if name in own}
    own.update(methods)
    try:
        yield
    finally:
        for name in methods:
            del own[name]
        own.update(former)


class _Notes:
    """Whatever a helper holds a view of is compared afterwards, for writes that it did not note."""

    def __init__(self, memory: Memory, run: Invocation) -> None:
        self._memory, self._packet, self._context = memory, run.packet, run.context.address
        self.found: list[Transfer] = []
        self.start()

    def start(self) -> None:
        self._held: list[tuple[int, memoryview, bytes]] = []
        self._written: list[tuple[int, memoryview]] = []
        self._window = self._packet.start, self._packet.size
        self._hold(self._packet.address, self._packet.window())
        self.backing(self._context)

    def view(self, address: int, size: int, *, write: bool = False) -> memoryview:
        view = Memory.view(self._memory, address, size, write=write)
        self._add(address, view, write)
        return self._hold(address, view)

    def read(self, address: int, size: int) -> bytes:
        data = Memory.read(self._memory, address, size)
        self._add(address, memoryview(data), False)
        return data

    def backing(self, address: int) -> memoryview:
        return self._hold(address, Memory.backing(self._memory, address))

    def note(self, part: memoryview, write: bool) -> None:
        if part and (address := self._memory.address_at(address_of(part))):
            self._add(address, part, write)

    def settle(self) -> None:
        packet, written = self._packet, self._written
        if self._window != (packet.start, packet.size):
            now, before = packet.window(), self._held[0][2]
            self._held[0] = packet.address, now, before[: len(now)]
        for address, view, before in self._held:
            if view != before:
                start, end = _differing(bytes(view), before)
                low, high = address + start, address + end
                if not any(at <= low and high <= at + len(part) for at, part in written):
                    written.append((low, view[start:end]))
        self.found += (Transfer(address, bytes(view), True) for address, view in written)

    def _hold(self, address: int, view: memoryview) -> memoryview:
        self._held.append((address, view, bytes(view)))
        return view

    def _add(self, address: int, view: memoryview, write: bool) -> None:
        if view and write:
            self._written.append((address, view))
        elif view:
            self.found.append(Transfer(address, bytes(view), False))


def _differing(now: bytes, before: bytes) -> tuple[int, int]:
    """From the first byte that is new to the last."""
    new = [at for at, byte in enumerate(now) if at >= len(before) or byte != before[at]]
    return new[0], new[-1] + 1
