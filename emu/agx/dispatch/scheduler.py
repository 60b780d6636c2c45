"""Which SIMD group runs next: threadgroups in order, and their groups from barrier to barrier."""

from emu import jit
from emu.agx.lanes import state as at
from emu.agx.lanes.state import GROUP_CELLS, LANES, ROWS, State
from emu.jit.language import raw

# What there is to do, when it is not to run a group.
FINISHED, STUCK, PAUSED = -1, -2, -3


class Scheduler(jit.Record):
    cells: jit.Array[jit.u64]
    words: jit.Array[jit.u32]
    shared: jit.Array[jit.u64]
    scratch: memoryview  # threadgroup memory, where the shader uses it
    group: int
    groups: int
    instructions: int  # of the threadgroups that have ended
    pause_at: int

    def __init__(self, state: State) -> None:
        self.cells, self.words, self.shared = state.cells, state.words, state.shared

    def begin(self, grid: list[int], threadgroup: list[int]) -> None:
        self.shared[at.THREADGROUP] = 0
        for axis in range(3):
            self.shared[at.GRID + axis], self.shared[at.POSITION + axis] = grid[axis], 0
            self.shared[at.FULL_SIZE + axis] = threadgroup[axis]
        self._open_threadgroup()

    @property
    def total(self) -> int:
        running = range(at.COUNT, self.groups * GROUP_CELLS, GROUP_CELLS)
        return self.instructions + sum(self.cells[cell] for cell in running)

    @jit.compiled
    def run(self, code: int, address: int) -> int:
        """With native code, until a group needs the interpreter."""
        while True:
            group = self.next()
            if group < 0:
                return group
            raw.call(code, address + 8 * GROUP_CELLS * group)
            if self.cells[group * GROUP_CELLS + at.STATUS] == at.RUNNING:
                return group

    @jit.compiled
    def next(self) -> int:
        while self.group < self.groups:
            if self.cells[self.group * GROUP_CELLS + at.STATUS] == at.RUNNING:
                return self.group
            self.group += 1
        cells, self.group = self.cells, 0
        status, pc = cells[at.STATUS], cells[at.PC]
        for group in range(self.groups):
            first = group * GROUP_CELLS
            if cells[first + at.STATUS] != status or (
                status == at.WAITING and cells[first + at.PC] != pc
            ):
                return STUCK
        for group in range(self.groups):
            first = group * GROUP_CELLS
            if status == at.WAITING:
                cells[first + at.STATUS] = at.RUNNING
            else:
                self.instructions += cells[first + at.COUNT]
                cells[first + at.COUNT] = 0
        if status == at.ENDED and not self._next_threadgroup():
            return FINISHED
        return PAUSED if self.instructions >= self.pause_at else 0

    @jit.compiled
    def _next_threadgroup(self) -> bool:
        shared = self.shared
        for axis in range(3):
            shared[at.POSITION + axis] += 1
            if shared[at.POSITION + axis] * shared[at.FULL_SIZE + axis] < shared[at.GRID + axis]:
                shared[at.THREADGROUP] += 1
                self._open_threadgroup()
                return True
            shared[at.POSITION + axis] = 0
        return False

    @jit.compiled
    def _open_threadgroup(self) -> None:
        """Those at the grid's far edges are smaller."""
        shared, is_reshaped = self.shared, False
        for axis in range(3):
            full = shared[at.FULL_SIZE + axis]
            size = min(full, shared[at.GRID + axis] - full * shared[at.POSITION + axis])
            is_reshaped = is_reshaped or size != shared[at.SIZE + axis]
            shared[at.SIZE + axis] = size
        if is_reshaped:
            self._place_threads(shared[at.SIZE], shared[at.SIZE + 1], shared[at.SIZE + 2])
        self.group = 0
        self.scratch[0 : len(self.scratch)] = bytes(len(self.scratch))
        for group in range(self.groups):
            first = group * GROUP_CELLS
            self.cells[first + at.STATUS], self.cells[first + at.PC] = at.RUNNING, at.START
            self.cells[first + at.COUNT], self.cells[first + at.BEGUN] = 0, 0

    @jit.compiled
    def _place_threads(self, width: int, height: int, depth: int) -> None:
        threads = width * height * depth
        self.groups = (threads + LANES - 1) // LANES
        for group in range(self.groups):
            present = min(LANES, threads - group * LANES)
            self.cells[group * GROUP_CELLS + at.PRESENT] = (1 << present) - 1
            self.cells[group * GROUP_CELLS + at.NUMBER] = group
            for lane in range(LANES):
                index, place = group * LANES + lane, (group * ROWS + at.LOCAL) * LANES + lane
                self.words[place] = index % width
                self.words[place + LANES] = index // width % height
                self.words[place + 2 * LANES] = index // (width * height)
                self.words[place + 3 * LANES] = index
