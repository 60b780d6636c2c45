"""Outliving the host's SIGBUS, when a program outside the run shortens a file that is mapped.

The access cannot be undone, so the handler gives it a page of zeros, and notes where. The guest
must then be stopped before it can act on what it read.
"""

# mypy: disable-error-code="empty-body"

import signal
import struct
from mmap import MAP_ANONYMOUS, MAP_PRIVATE

from emu.jit import Record, compiled, i32, u32, u64
from emu.jit.language.raw import address_of, external, peek, poke
from emu.jit.units import entry
from emu.native.engine.hooks.layout import MAX_ADDRESS, MAX_TOUCHED_BYTES, PAGE, READ, WRITE

_ZEROS_HERE = MAP_PRIVATE | MAP_ANONYMOUS | 0x10  # flags of mmap
_WITH_INFO, _ADDRESS_IN_INFO = 4, 16
_SIGBUS = int(signal.SIGBUS)
_ACTION = struct.Struct("Q128xi12x")  # a sigaction's handler and flags
_EARLIER_ACTION = bytearray(_ACTION.size)
# A row for each stretch of the host that a buffer can start in: its start, and where it failed.
_ROWS = bytearray(16 * (2 * MAX_ADDRESS // MAX_TOUCHED_BYTES))


class _Places(Record):
    rows: u64
    end: u64
    earlier_action: u64


_PLACES = _Places()  # for compiled code
_PLACES.rows, _PLACES.end = address_of(_ROWS), address_of(_ROWS) + len(_ROWS)
_PLACES.earlier_action = address_of(_EARLIER_ACTION)


@external()
def mmap(address: u64, size: u64, access: i32, flags: i32, file: i32, offset: u64) -> u64: ...
@external()
def sigaction(number: i32, new: u64, old: u64) -> i32: ...


class Guard:
    """Of one address space's buffer, until it is closed."""

    def __init__(self, buffer: int) -> None:
        self._buffer, self._row = buffer, address_of(_ROWS) + 16 * (buffer // MAX_TOUCHED_BYTES)
        poke(self._row, buffer)
        poke(self._row + 8, 0)
        ours, old = _ACTION.pack(entry(_on_bus_error), _WITH_INFO), bytearray(_ACTION.size)
        sigaction(_SIGBUS, address_of(ours), address_of(old))
        if old[:8] != ours[:8]:
            _EARLIER_ACTION[:] = old

    @property
    def failed_at(self) -> int | None:
        """A place in the buffer."""
        return address - self._buffer if (address := peek(self._row + 8)) else None

    def close(self) -> None:
        poke(self._row, 0)


@compiled
def _on_bus_error(number: u32, info: u64, context: u64) -> None:
    """One that is not a guest's happens again, under the earlier action."""
    address = peek(info + _ADDRESS_IN_INFO)
    for row in range(_PLACES.rows, _PLACES.end, 16):
        if peek(row) and peek(row) <= address < peek(row) + MAX_TOUCHED_BYTES:
            poke(row + 8, address)
            if mmap(address & -PAGE, PAGE, READ | WRITE, _ZEROS_HERE, -1, 0) == address & -PAGE:
                return
    sigaction(_SIGBUS, _PLACES.earlier_action, 0)
