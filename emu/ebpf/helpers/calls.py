"""What generated code asks of Python about calls, and how a helper calls back into the guest."""

from emu.ebpf.isa.integers import WORD, signed
from emu.ebpf.maps.references import ProgramArray
from emu.ebpf.maps.table import MapTable
from emu.ebpf.runtime import cells, errno
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.programs import Programs
from emu.errors import Fault

MAX_LOOPS = 8 << 20  # Linux's BPF_MAX_LOOPS, which bounds a frame's `may_goto` too


class HostCalls:
    """The methods that look for a routine give its pc, or -1."""

    def __init__(self, run: Invocation, programs: Programs, maps: MapTable) -> None:
        self._run, self._programs, self._maps, self._cells = run, programs, maps, run.cells
        self._tail_calls = [(0, 0)] * cells.MAX_TAIL_CALLS

    @property
    def tail_calls(self) -> list[tuple[int, int]]:
        """The pc and depth of each that this invocation has made."""
        return self._tail_calls[: self._cells[cells.TAIL_CALLS]]

    def tail_call_target(self, handle: int, index: int) -> int:
        programs = self._maps.at(handle, ProgramArray)
        if self._cells[cells.TAIL_CALLS] >= cells.MAX_TAIL_CALLS:
            return -1
        return programs.pcs.get(index & 0xFFFFFFFF, -1)

    def take_tail_call(self, handle: int, index: int, pc: int, depth: int) -> int:
        target = self.tail_call_target(handle, index)
        if target >= 0:
            self._tail_calls[self._cells[cells.TAIL_CALLS]] = pc, depth
            self._cells[cells.TAIL_CALLS] += 1
        return target

    def function_at(self, address: int) -> int:
        pc = address - self._programs.code_address
        return pc if pc in self._programs.routines else -1

    def callback_at(self, address: int) -> int:
        if (pc := self.function_at(address)) < 0:
            raise Fault(f"the callback {address:#x} is not a function's address", kind="call")
        return pc

    def call_back(self, address: int, *args: int) -> int:
        """Run a guest function for a helper that is declared with `needs_position`."""
        state, pc = self._cells, self.callback_at(address)
        site, depth = state[cells.SITE], state[cells.DEPTH]
        if depth + 1 >= state[cells.DEPTH_LIMIT]:
            self.overflow()
        state[cells.CALLERS + depth + 1] = site & ~cells.PHASE_MASK | cells.NO_RETURN
        arguments = [arg & WORD for arg in (*args, 0, 0, 0, 0, 0)[:5]]
        r0, count = self._run.tier.call(pc, arguments, depth + 1, state[cells.COUNT])
        state[cells.SITE], state[cells.DEPTH], state[cells.COUNT] = site, depth, count
        return r0

    def check_loop(self, rounds: int, flags: int) -> int:
        return -errno.EINVAL if flags else -errno.E2BIG if rounds & 0xFFFFFFFF > MAX_LOOPS else 0

    def overflow(self) -> None:
        raise Fault(f"the call stack is deeper than {cells.MAX_CALL_FRAMES} frames", kind="stack")

    def load_from_packet(self, offset: int, size: int) -> int:
        """A legacy packet load: the big-endian value, or -1 to end the routine."""
        data = self._run.context.legacy_bytes(signed(offset), size)
        return int.from_bytes(data, "big") if len(data) == size else -1
