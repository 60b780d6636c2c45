"""Where a dispatch keeps its state. Both tiers work on it in place, so either can take over.

Each SIMD group of the running threadgroup has *cells* of 64 bits, and *rows* of 32 bits a lane.
"""

import numpy
from numpy.typing import NDArray

from emu.agx.encodings.values import FLAGS, GENERAL_REGISTERS
from emu.agx.encodings.values import LANES as LANES

ALL_LANES = (1 << LANES) - 1
MOST_GROUPS = 32
UNIFORM_REGISTERS = 258  # a pair can start at the last that has a number

# A group's cells. `BEGUN` says that the instruction at `PC` is counted, and its probes have fired.
STATUS, PC, BEGUN, COUNT, MASK, PRESENT, NUMBER, CALLS, FLAG = range(9)
RETURNS = FLAG + FLAGS  # where each call under way goes on
CELLS = 64
RUNNING, WAITING, ENDED = range(3)
START = 1 << 32  # the `PC` of a group that has not begun

# A group's rows. A lane is active while its `DEPTH` is 0. `LOCAL` is x, y, z and then the index.
REGISTER = CELLS * 8 // (4 * LANES)
STATE, DEPTH = REGISTER + GENERAL_REGISTERS, REGISTER + GENERAL_REGISTERS + 1
FETCHED, STORED = DEPTH + 1, DEPTH + 3  # by the last atomic, in two rows each
LOCAL = STORED + 2
ROWS = LOCAL + 4
GROUP_CELLS = ROWS * LANES // 2

# An address is a region's number, and then an offset that no 32-bit index can carry out of.
OFFSET_BITS = 40
SLOTS = 128  # the buffer in slot k is region k + 1
THREADGROUP_REGION, STACK_REGION = SLOTS + 1, SLOTS + 2
THREADGROUP_BYTES, STACK_BYTES = 32 << 10, 16 << 10

# The cells that all groups share. Those from `POSITION` to `GRID` are three each.
LIMIT, THREADGROUP = 0, 1  # the `COUNT` at which native code leaves; the threadgroup's index
POSITION, SIZE, FULL_SIZE, GRID, UNIFORM = range(2, 17, 3)
REGION = UNIFORM + UNIFORM_REGISTERS  # for each: its host address, and the bytes to read and write
SHARED_CELLS = REGION + 3 * (STACK_REGION + 1)

Bytes = NDArray[numpy.uint8]


def _aligned(size: int) -> Bytes:
    """So that no row straddles a cache line."""
    room = numpy.empty(size + 128, numpy.uint8)
    return room[-room.ctypes.data % 128 :][:size]


class State:
    def __init__(self) -> None:
        data = _aligned(8 * MOST_GROUPS * GROUP_CELLS)
        data[:] = 0
        self.rows = data.view(numpy.uint32).reshape(MOST_GROUPS, ROWS, LANES)
        self.words, self.cells = data.data.cast("I"), data.data.cast("Q")
        self.shared = memoryview(bytearray(8 * SHARED_CELLS)).cast("Q")
        self.given: set[int] = set()  # the halves of uniforms that have a value
        self.regions: dict[int, Bytes] = {}
        self.map(THREADGROUP_REGION, numpy.zeros(THREADGROUP_BYTES, numpy.uint8))

    def map(self, region: int, data: Bytes) -> None:
        self.regions[region], at = data, REGION + 3 * region
        self.shared[at], self.shared[at + 1] = data.ctypes.data, len(data)
        self.shared[at + 2] = len(data) * data.flags.writeable

    def unmap(self) -> None:
        """Forget all that belongs to one dispatch."""
        for region in self.regions.keys() - {THREADGROUP_REGION}:
            self.shared[REGION + 3 * region + 1] = self.shared[REGION + 3 * region + 2] = 0
            del self.regions[region]
        self.given.clear()

    def writable(self, region: int) -> Bytes:
        """A buffer is its caller's until the first store to it."""
        if not self.regions[region].flags.writeable:
            own = _aligned(len(self.regions[region]))
            own[:] = self.regions[region]
            self.map(region, own)
        return self.regions[region]

    def set_uniform(self, first: int, count: int, value: int) -> None:
        for half in range(first, first + count):
            at, shift = UNIFORM + (half >> 1), 16 * (half & 1)
            self.shared[at] = self.shared[at] & ~(0xFFFF << shift) | (value & 0xFFFF) << shift
            self.given.add(half)
            value >>= 16
