"""Pin's proccount: emu run -t proccount.py -- /bin/ls"""

import os

from emu import IPoint, Tool, table


class ProcCount(Tool):
    """Count each routine's calls and instructions.

    top: rows in the report
    """

    def __init__(self, top: int = 20):
        self.top = top
        self.counters = {}

    def on_routine(self, routine):
        calls, _ = self.counters[routine] = self.counter(), self.counter()
        routine.insert_count(IPoint.BEFORE, calls)

    def on_ins(self, ins):
        # Pin's version walks each routine here. Waiting for on_ins decodes only what runs.
        ins.insert_count(IPoint.BEFORE, self.counters[ins.routine][1])

    def finish(self):
        rows = [
            {
                "routine": routine.name,
                "image": os.path.basename(routine.image.name),
                "pc": routine.pc,
                "calls": calls.value,
                "instructions": instructions.value,
            }
            for routine, (calls, instructions) in self.counters.items()
            if instructions.value
        ]
        return sorted(rows, key=lambda row: -row["instructions"])

    def render(self, result):
        return table(
            ["routine", "image", "address", "calls", "instructions"],
            (
                [row["routine"], row["image"], hex(row["pc"]), row["calls"], row["instructions"]]
                for row in result[: self.top]
            ),
        )
