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

    def forget(self) -> None:
        """The instructions that have been counted."""
        self.instructions = 0
        for group in range(self.groups):
            self.cells[group * GROUP_CELLS + at.COUNT] = 0

    def begin(self, grid: list[int], threadgroup: list[int]) -> None:
        self.instructions, self.shared[at.THREADGROUP] = self.total, 0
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
            if (group := self.next()) < 0:
                return group
            end = self.groups
            while group < end:
                place = address + 8 * GROUP_CELLS * group
                raw.call(code, place)
                if raw.peek(place + 8 * at.STATUS) == at.RUNNING:
                    self.group = group
                    return group
                group += 1
            self.group = end

    @jit.compiled
    def next(self) -> int:
        cells, groups = self.cells, self.groups
        for group in range(self.group, groups):
            if cells[group * GROUP_CELLS + at.STATUS] == at.RUNNING:
                self.group = group
                return group
        status, pc, count, self.group = cells[at.STATUS], cells[at.PC], 0, 0
        for group in range(groups):
            own = cells[group * GROUP_CELLS : group * GROUP_CELLS + at.CELLS]
            if own[at.STATUS] != status or (status == at.WAITING and own[at.PC] != pc):
                return STUCK
            count += own[at.COUNT]
        if status == at.WAITING:
            for group in range(groups):
                cells[group * GROUP_CELLS + at.STATUS] = at.RUNNING
            return 0
        if not self._next_threadgroup():
            return FINISHED
        self.instructions += count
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
        if len(self.scratch):
            self.scratch[0 : len(self.scratch)] = bytes(len(self.scratch))
        cells = self.cells
        for group in range(self.groups):
            own = cells[group * GROUP_CELLS : group * GROUP_CELLS + at.CELLS]
            own[at.STATUS], own[at.PC], own[at.COUNT], own[at.BEGUN] = at.RUNNING, at.START, 0, 0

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
