"""Which way conditional branches went."""

from emu import Instruction, Tool
from emu.tools._counts import BranchCounts
from emu.tools._report import SITE_HEADINGS, Data, paragraphs, percent, site, site_cells, top_table


class Branches(Tool):
    """Count how often each conditional branch was taken and not taken.

    top: rows in the report; 0 for all
    """

    def __init__(self, top: int = 20) -> None:
        self.counts, self.top = BranchCounts(self), top

    def on_ins(self, ins: Instruction) -> None:
        self.counts.watch(ins)

    def finish(self) -> Data:
        sites = [
            {
                **site(ins),
                "target": ins.target,
                "executed": taken + not_taken,
                "taken": taken,
                "not_taken": not_taken,
            }
            for ins, taken, not_taken in self.counts
        ]
        sites.sort(key=lambda entry: (-entry["executed"], entry["pc"]))
        return {
            "executed": sum(entry["executed"] for entry in sites),
            "taken": sum(entry["taken"] for entry in sites),
            "sites": sites,
        }

    def render(self, result: Data) -> str:
        executed, sites = result["executed"], result["sites"]
        one_way = sum(not (s["taken"] and s["not_taken"]) for s in sites)
        rows = (
            [s["executed"], s["taken"], percent(s["taken"], s["executed"]), *site_cells(s)]
            for s in sites
        )
        return paragraphs(
            f"{executed:,} conditional branches, {percent(result['taken'], executed):.1f}% taken; "
            f"{one_way:,} of {len(sites):,} sites went one way only",
            top_table(["executed", "taken", "%", *SITE_HEADINGS], rows, self.top),
        )
