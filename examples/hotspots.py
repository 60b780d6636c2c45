"""A tool that runs unchanged on every guest: emu run -t hotspots.py:top=3 FILE"""

from emu import IPoint, Tool, table


class Hotspots(Tool):
    """Find the blocks where most instructions run."""

    def __init__(self, top: int = 5) -> None:
        self.top, self.blocks = top, {}

    def on_trace(self, trace):
        for block in trace.blocks:
            counter = self.blocks.setdefault((block.pc, block.routine.name), self.counter())
            for ins in block.instructions:  # the engine merges these into one addition
                ins.insert_count(IPoint.BEFORE, counter)

    def finish(self):
        counts = [[pc, name, counter.value] for (pc, name), counter in self.blocks.items()]
        counts.sort(key=lambda row: -row[2])
        return {"instructions": sum(row[2] for row in counts), "hottest": counts[: self.top]}

    def render(self, result):
        rows = [[hex(pc), name, count] for pc, name, count in result["hottest"]]
        return table(["block", "routine", "instructions"], rows)
