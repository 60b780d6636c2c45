from collections import Counter

from emu import Arg, IPoint, Tool


class Taken(Tool):
    """Count taken branches."""

    def __init__(self, top: int = 10) -> None:  # keyword parameters are the tool's options
        self.top, self.edges = top, Counter()

    def on_ins(self, ins):  # once for each static instruction
        if ins.is_branch:
            ins.insert_call(IPoint.TAKEN_BRANCH, self.taken, Arg.PC, Arg.BRANCH_TARGET)

    def taken(self, pc, target):  # each time it happens
        self.edges[pc, target] += 1
        self.emit("taken", pc=pc, target=target)  # an event in the trace

    def finish(self):  # the tool's result: plain data
        return {"edges": [[*edge, n] for edge, n in self.edges.most_common(self.top)]}
