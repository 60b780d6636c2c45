"""How often each instruction and branch ran. The engine merges a block's counts into one."""

from collections.abc import Iterator

from emu import Counter, Instruction, IPoint, Tool


class InstructionCounts:
    def __init__(self, tool: Tool) -> None:
        self._tool = tool
        self._counters: dict[Instruction, Counter] = {}

    def watch(self, ins: Instruction) -> None:
        self._counters[ins] = executed = self._tool.counter()
        ins.insert_count(IPoint.BEFORE, executed)

    def __iter__(self) -> Iterator[tuple[Instruction, int]]:
        """Each instruction that ran, and how often."""
        return ((ins, count) for ins, counter in self._counters.items() if (count := counter.value))


class BranchCounts:
    def __init__(self, tool: Tool) -> None:
        self._tool = tool
        self._counters: dict[Instruction, tuple[Counter, Counter]] = {}

    def watch(self, ins: Instruction) -> None:
        if ins.is_conditional:
            self._counters[ins] = taken, not_taken = self._tool.counter(), self._tool.counter()
            ins.insert_count(IPoint.TAKEN_BRANCH, taken)
            ins.insert_count(IPoint.AFTER, not_taken)

    def __iter__(self) -> Iterator[tuple[Instruction, int, int]]:
        """Each conditional branch that ran, and how often it was taken and not taken."""
        for ins, (taken, not_taken) in self._counters.items():
            if taken.value or not_taken.value:
                yield ins, taken.value, not_taken.value
