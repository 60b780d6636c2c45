"""Guest memory, shared by both tiers and by the helpers.

An address is `index << 44 | space << 28 | offset`. A space is a run of equal objects, such as the
values of one map or the stack's frames, so running off the end of one never reaches the next.
Space 0 is NULL, and the first sixteen lie below 4 GiB, where 32-bit context fields can point.
"""

import ctypes
import mmap
from array import array
from collections.abc import Callable
from typing import Any

from emu.ebpf.isa.integers import WORD
from emu.errors import Fault, InputError

SPACE_SHIFT, INDEX_SHIFT = 28, 44
OFFSET_MASK, SPACE_MASK = (1 << SPACE_SHIFT) - 1, 0xFFFF

# The gap keeps a 16-bit displacement from carrying one object's address into another's.
MAX_OBJECT_BYTES = (1 << SPACE_SHIFT) - (1 << 17)
MAX_OBJECTS_IN_SPACE = 1 << 20
MAX_GUEST_BYTES = 2 << 30

# A row of the table that native code reads. WRITABLE is the size again, or 0 for constants.
BASE, STRIDE, COUNT, SIZE, WRITABLE = range(5)
ROW = 8

_NEARBY = 1 << 16
_NOTHING = memoryview(b"")

Describer = Callable[[int], str]


def host_address(buffer: Any) -> int:
    """Where a writable buffer lies. The caller keeps it alive and never resizes it."""
    if isinstance(buffer, array):
        return buffer.buffer_info()[0]
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


def zeroed(size: int) -> memoryview:
    """Large blocks cost nothing until they are touched."""
    if size < 1 << 16:
        return memoryview(bytearray(size or 1))
    try:
        return memoryview(mmap.mmap(-1, size, access=mmap.ACCESS_COPY))
    except OSError as error:
        raise InputError(f"cannot reserve {size:,} bytes for the guest: {error.strerror}") from None


class Space:
    """`count` objects of one size. `describe` names the one at an index, for fault messages."""

    def __init__(self, number: int, describe: Describer, stride: int, count: int) -> None:
        self.number, self.describe, self.stride, self.count = number, describe, stride, count
        self.first = number << SPACE_SHIFT
        self.storage = zeroed(stride * count)
        self.host = host_address(self.storage)

    def address(self, index: int = 0) -> int:
        return self.first | index << INDEX_SHIFT


class _Views(dict[int, memoryview]):
    """Each object by `address >> SPACE_SHIFT`. No object is an empty view, so any access fails."""

    def __init__(self, table: memoryview, spaces: list[Space]) -> None:
        self._table, self._spaces = table, spaces
        self.unstable = -1  # the key of an object that native code is moving

    def __missing__(self, key: int) -> memoryview:
        table, number, index = self._table, key & SPACE_MASK, key >> INDEX_SHIFT - SPACE_SHIFT
        row = number * ROW
        if not 0 <= index < table[row + COUNT]:
            return _NOTHING
        space = self._spaces[number]
        start = table[row + BASE] - space.host + index * space.stride
        view = space.storage[start : start + table[row + SIZE]]
        if not table[row + WRITABLE]:
            view = view.toreadonly()
        if key != self.unstable:
            if len(self) >= 1 << 18:
                self.clear()
            self[key] = view
        return view


class Memory:
    transient = ("views",)

    def __init__(self) -> None:
        self.table = zeroed(8 * ROW * (SPACE_MASK + 1)).cast("Q")
        self.spaces = [Space(0, lambda index: "NULL", 0, 0)]
        self.views = _Views(self.table, self.spaces)
        self._charged = 0

    def allocate(
        self, name: str | Describer, size: int, count: int = 1, *, writable: bool = True
    ) -> Space:
        """A new space of zeroed objects. Size 0 makes handles, which cannot be dereferenced."""
        describe = name if callable(name) else lambda index: name
        if size > MAX_OBJECT_BYTES or count > MAX_OBJECTS_IN_SPACE:
            raise InputError(f"{describe(0)}: {size:,} bytes is past the limit of 255 MiB")
        if len(self.spaces) >= SPACE_MASK:
            raise InputError(f"{describe(0)}: past the limit of {SPACE_MASK:,} maps and sections")
        stride = -(-size // 8) * 8
        self.charge(stride * count, describe(0))
        space = Space(len(self.spaces), describe, stride, count)
        self.spaces.append(space)
        row = space.number * ROW
        self.table[row : row + 5] = array("Q", (space.host, stride, count, size, size * writable))
        return space

    def charge(self, size: int, what: str) -> None:
        """Count `size` bytes, held on the guest's behalf, against its limit."""
        if self._charged + size > MAX_GUEST_BYTES:
            raise InputError(
                f"{what}: past the limit of {MAX_GUEST_BYTES >> 30} GiB of guest memory"
            )
        self._charged += size

    def set_window(self, space: Space, start: int, size: int) -> None:
        """Show `size` bytes from `start` of a lone writable object's storage, at its address."""
        assert space.count == 1 and start >= 0 and 0 <= size <= len(space.storage) - start
        table, row = self.table, space.number * ROW
        table[row + BASE] = space.host + start
        table[row + SIZE] = table[row + WRITABLE] = size
        self.views.pop(space.number, None)

    def view(self, address: int, size: int, *, write: bool = False) -> memoryview:
        """The guest's own bytes, or a Fault that explains why it cannot have them."""
        whole, offset = self.views[address >> SPACE_SHIFT], address & OFFSET_MASK
        if not size:
            return memoryview(bytearray())
        if not 0 < size <= len(whole) - offset or (write and whole.readonly):
            raise self.fault(address, size, write)
        return whole[offset : offset + size]

    def rest(self, address: int) -> memoryview:
        """From `address` to the end of its object; empty if there is none."""
        return self.views[address >> SPACE_SHIFT][address & OFFSET_MASK :]

    def read(self, address: int, size: int) -> bytes:
        offset = address & OFFSET_MASK
        data = self.views[address >> SPACE_SHIFT][offset : offset + size].tobytes()
        if len(data) != size:
            raise self.fault(address, size, False)
        return data

    def write(self, address: int, data: bytes | bytearray | memoryview) -> None:
        self.view(address, len(data), write=True)[:] = data

    def read_int(self, address: int, size: int) -> int:
        return int.from_bytes(self.read(address, size), "little")

    def write_int(self, address: int, size: int, value: int) -> None:
        self.write(address, (value & (1 << 8 * size) - 1).to_bytes(size, "little"))

    def fault(self, address: int, size: int, write: bool) -> Fault:
        address &= WORD
        access = f"{'write' if write else 'read'} of {size} byte{'' if size == 1 else 's'}"
        # An address just short of an object lies at the far end of the space before it.
        start = (address + _NEARBY) & WORD & ~OFFSET_MASK
        offset = (address + _NEARBY & OFFSET_MASK) - _NEARBY
        number, index = start >> SPACE_SHIFT & SPACE_MASK, start >> INDEX_SHIFT
        if start == 0 and offset < _NEARBY:
            return Fault(f"{access} through a NULL pointer, at offset {offset}", kind="memory")
        if index >= self.table[number * ROW + COUNT]:
            return Fault(f"{access} at {address:#x}, where there is no object", kind="memory")
        name, length = self.spaces[number].describe(index), self.table[number * ROW + SIZE]
        if 0 <= offset <= length - size:
            return Fault(
                f"{access} at offset {offset} of {name}, which is read-only", kind="memory"
            )
        return Fault(
            f"out-of-bounds {access} at offset {offset} of {name}, which has {length} bytes",
            kind="memory",
        )
