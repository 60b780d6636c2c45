"""Guest memory, shared by both tiers and by the helpers.

An address is `index << 44 | space << 28 | offset`. A space is a run of equal objects, such as the
values of one map or the stack's frames, so running off the end of one never reaches the next.
Space 0 is NULL, and the first sixteen lie below 4 GiB, where 32-bit context fields can point.
"""

from array import array
from collections.abc import Callable

from emu import jit
from emu.ebpf.isa.integers import WORD
from emu.errors import Fault, InputError
from emu.jit import Array, Record, compiled, u64
from emu.jit.language.raw import address_of, view_at

SPACE_SHIFT, INDEX_SHIFT = 28, 44
OFFSET_MASK, SPACE_MASK = (1 << SPACE_SHIFT) - 1, 0xFFFF

# The gap keeps a 16-bit displacement from carrying one object's address into another's.
MAX_OBJECT_BYTES = (1 << SPACE_SHIFT) - (1 << 17)
MAX_OBJECTS_IN_SPACE = 1 << 20
MAX_GUEST_BYTES = 2 << 30

# A row of the table that native code reads. WRITABLE is the size again, or 0 for constants.
BASE, STRIDE, COUNT, SIZE, WRITABLE, _IS_CACHED, _IS_GUARDED = range(7)
ROW = 8

_NEARBY = 1 << 16

Describer = Callable[[int], str]
Bytes = bytes | memoryview


class Space(Record):
    """`count` objects of one size. `describe` names the one at an index, for fault messages."""

    number: u64
    first: u64
    host: u64
    storage: memoryview

    def __init__(self, number: int, describe: Describer, stride: int, count: int) -> None:
        self.number, self.describe, self.stride, self.count = number, describe, stride, count
        self.first = number << SPACE_SHIFT
        self.storage = jit.array(jit.u8, stride * count or 1)
        self.host = address_of(self.storage)

    def address(self, index: int = 0) -> int:
        return self.first | index << INDEX_SHIFT


class _Views(dict[int, memoryview]):
    """For Python's own accesses: each object by `address >> SPACE_SHIFT`."""

    def __init__(self, table: memoryview) -> None:
        self._table = table

    def __missing__(self, key: int) -> memoryview:
        view, row = _object_at(self._table, key << SPACE_SHIFT), (key & SPACE_MASK) * ROW
        if view:
            if len(self) >= 1 << 18:
                self.clear()
            self[key] = view = view if self._table[row + WRITABLE] else view.toreadonly()
            self._table[row + _IS_CACHED] = 1
        return view


@compiled(inline=True)
def _object_at(table: Array[u64], address: int, limit: int = SIZE) -> memoryview:
    """Where there is no object, an empty view, so that any access fails."""
    row, index = (address >> SPACE_SHIFT & SPACE_MASK) * ROW, address >> INDEX_SHIFT
    if not 0 <= index < table[row + COUNT]:
        return view_at(0, 0)
    return view_at(table[row + BASE] + index * table[row + STRIDE], table[row + limit])


class Memory(Record):
    """A view that it gives lasts only as long as it does."""

    table: Array[u64]
    transient = ("views",)

    def __init__(self) -> None:
        self.table = jit.array(u64, ROW * (SPACE_MASK + 1))
        self.spaces = [Space(0, lambda index: "NULL", 0, 0)]
        self.views = _Views(self.table)
        self.charged, self._guards = 0, dict[int, Callable[[int, int], None]]()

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

    def move(self, space: Space, storage: memoryview) -> None:
        """Give a space that has not been used other storage, which is no smaller."""
        assert len(storage) >= len(space.storage)
        space.storage, space.host = storage, address_of(storage)
        self.table[space.number * ROW + BASE] = space.host

    def release(self, address: int, overhead: int = 0) -> None:
        """Empty the space that is there for good. Each object had been charged `overhead` more."""
        space = self.spaces[address >> SPACE_SHIFT & SPACE_MASK]
        self.charged -= (space.stride + overhead) * space.count
        self.table[space.number * ROW + COUNT] = space.count = 0
        self.views.clear()
        self._guards.pop(space.number, None)
        space.storage, space.describe = jit.array(jit.u8, 1), self.spaces[0].describe

    def windows(self, but: Space) -> list[bytes]:
        """For each space, where its objects lie and how large they are."""
        rows = (space.number * ROW * (space is not but) for space in self.spaces)
        return [self.table[row : row + WRITABLE + 1].tobytes() for row in rows]

    def guard(self, address: int, check: Callable[[int, int], None]) -> None:
        """For a kernel struct of which only some is modelled. `check` gets an offset and a size."""
        self._guards[address >> SPACE_SHIFT] = check
        self.table[(address >> SPACE_SHIFT) * ROW + _IS_GUARDED] = 1

    @compiled(inline=True)
    def admit(self, address: int, size: int) -> None:
        """Before each read that may be of a guarded object."""
        if self.table[(address >> SPACE_SHIFT & SPACE_MASK) * ROW + _IS_GUARDED]:
            self._ask_guard(address, size)

    def _ask_guard(self, address: int, size: int) -> None:
        if check := self._guards.get(address >> SPACE_SHIFT):
            check(address & OFFSET_MASK, size)

    def charge(self, size: int, what: str) -> None:
        """Count `size` bytes, held on the guest's behalf, against its limit."""
        if self.charged + size > MAX_GUEST_BYTES:
            raise InputError(
                f"{what}: past the limit of {MAX_GUEST_BYTES >> 30} GiB of guest memory"
            )
        self.charged += size

    @compiled
    def set_window(self, space: Space, start: int, size: int) -> None:
        """Show `size` bytes from `start` of a lone writable object's storage, at its address."""
        assert start >= 0 and 0 <= size <= len(space.storage) - start
        table, row = self.table, space.number * ROW
        table[row + BASE] = space.host + start
        table[row + SIZE] = table[row + WRITABLE] = size
        if table[row + _IS_CACHED]:
            self._forget_view(space.number)

    def _forget_view(self, number: int) -> None:
        self.views.pop(number, None)
        self.table[number * ROW + _IS_CACHED] = 0

    @compiled(inline=True)
    def view(self, address: int, size: int, *, write: bool = False) -> memoryview:
        """The guest's own bytes, or a Fault that explains why it cannot have them."""
        whole = _object_at(self.table, address, WRITABLE if write else SIZE)
        offset = address & OFFSET_MASK
        if size and not 0 < size <= len(whole) - offset:
            raise self.fault(address, size, write)
        return whole[offset : offset + size]

    @compiled
    def rest(self, address: int) -> memoryview:
        """From `address` to the end of its object; empty if there is none."""
        return _object_at(self.table, address)[address & OFFSET_MASK :]

    @compiled
    def backing(self, address: int) -> memoryview:
        """An object that emu made. It can be written even if programs may not."""
        return _object_at(self.table, address)

    @compiled(inline=True)
    def note(self, part: Bytes, write: bool) -> None:
        """Say, for tools, that a helper uses these bytes, which `view` did not give it."""

    def address_at(self, host: int) -> int:
        """The guest's address for one of the host's, or 0."""
        for space in self.spaces[1:]:
            base, stride, count, size = self.table[space.number * ROW : space.number * ROW + 4]
            index, offset = divmod(host - base, stride or 1)
            if 0 <= index < count and offset < size:
                return space.address(index) + offset
        return 0

    def read(self, address: int, size: int) -> bytes:
        offset = address & OFFSET_MASK
        data = self.views[address >> SPACE_SHIFT][offset : offset + size].tobytes()
        if len(data) != size:
            raise self.fault(address, size, False)
        return data

    @compiled(inline=True)
    def write(self, address: int, data: Bytes | bytearray) -> None:
        self.view(address, len(data), write=True)[:] = data

    @compiled(inline=True)
    def read_int(self, address: int, size: int) -> int:
        return int.from_bytes(self.view(address, size), "little")

    @compiled(inline=True)
    def write_int(self, address: int, size: int, value: int) -> None:
        """Of up to 8 bytes."""
        jit.store(word := memoryview(bytearray(8)), 0, 8, value)
        self.view(address, size, write=True)[:] = word[:size]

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
