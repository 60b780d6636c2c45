"""What generated code asks about calls, and how a helper calls back into the guest."""

from emu.ebpf.isa.integers import WORD, signed
from emu.ebpf.maps.arena import Arena
from emu.ebpf.maps.references import ProgramArray
from emu.ebpf.maps.table import MapTable
from emu.ebpf.runtime import cells, errno
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.output import Output
from emu.ebpf.runtime.programs import LoadedProgram, Programs
from emu.errors import Fault
from emu.jit import Array, Record, array, compiled, u64

MAX_LOOPS = 8 << 20  # Linux's BPF_MAX_LOOPS, which bounds a frame's `may_goto` too


class HostCalls(Record):
    """The methods that look for a routine give its pc, or -1."""

    _run: Invocation
    _programs: Programs
    _maps: MapTable
    _cells: Array[u64]
    _tail_calls: Array[u64]  # the pc and the depth of each

    def __init__(self, run: Invocation, programs: Programs, maps: MapTable, output: Output) -> None:
        self._run, self._programs, self._maps, self._cells = run, programs, maps, run.cells
        self._note = output.note
        self._tail_calls = array(u64, 2 * cells.MAX_TAIL_CALLS)

    @property
    def tail_calls(self) -> list[tuple[int, int]]:
        """The pc and depth of each that this invocation has made."""
        made = self._tail_calls[: 2 * self._cells[cells.TAIL_CALLS]]
        return list(zip(made[::2], made[1::2], strict=True))

    @compiled
    def tail_call_target(self, handle: int, index: int) -> int:
        programs, context = self._maps.at(handle, ProgramArray), self._run.context
        if programs.suits != context.address and not context.has_old_rules:
            programs.check_type(context)
        if self._cells[cells.TAIL_CALLS] >= cells.MAX_TAIL_CALLS:
            return -1
        return programs.number_in(index)

    @compiled
    def take_tail_call(self, handle: int, index: int, pc: int, depth: int) -> int:
        target = self.tail_call_target(handle, index)
        if target >= 0:
            made = self._cells[cells.TAIL_CALLS]
            self._tail_calls[2 * made], self._tail_calls[2 * made + 1] = pc, depth
            self._cells[cells.TAIL_CALLS] = made + 1
        return target

    @compiled
    def function_at(self, address: int) -> int:
        pc = address - self._programs.code_address
        return pc if self._programs.is_routine(pc) else -1

    @compiled
    def callback_at(self, address: int) -> int:
        if (pc := self.function_at(address)) < 0:
            raise Fault(f"the callback {address:#x} is not a function's address", kind="call")
        return pc

    @compiled(inline=True)
    def call_back(self, address: int, r1: int, r2: int, r3: int = 0, r4: int = 0) -> int:
        """Run a guest function for a helper that is declared with `needs_position`."""
        state, pc = self._cells, self.callback_at(address)
        site, depth = state[cells.SITE], state[cells.DEPTH]
        if depth + 1 >= state[cells.DEPTH_LIMIT]:
            self.overflow()
        state[cells.CALLERS + depth + 1] = site & ~cells.PHASE_MASK | cells.NO_RETURN
        r0 = self._run.tier.call(pc, r1 & WORD, r2 & WORD, r3 & WORD, r4 & WORD, 0, depth + 1)
        state[cells.SITE], state[cells.DEPTH] = site, depth
        return r0

    @compiled
    def check_loop(self, rounds: int, flags: int) -> int:
        return -errno.EINVAL if flags else -errno.E2BIG if rounds & 0xFFFFFFFF > MAX_LOOPS else 0

    def arena_of(self, program: LoadedProgram) -> Arena | None:
        return self._maps.arena_among(program.links.maps.values())

    def give_up_loop(self) -> None:
        self._note(f"may_goto ended a loop after {MAX_LOOPS:,} rounds; Linux goes by time instead")

    def overflow(self) -> None:
        raise Fault(f"the call stack is deeper than {self._run.max_frames} frames", kind="stack")

    @compiled
    def kept_by_context(self, offset: int, value: int) -> int:
        return value if self._run.has_old_rules else self._run.context.kept(offset, value)

    @compiled
    def load_from_packet(self, offset: int, size: int) -> int:
        """A legacy packet load: the big-endian value, or -1 to end the routine."""
        data = self._run.context.legacy_bytes(signed(offset), size)
        return int.from_bytes(data, "big") if len(data) == size else -1
