"""Which way conditional branches went."""

from emu import Data, InstructionCounts, IPoint, Tool, paragraphs, percent, site, site_table


class Branches(Tool):
    """Count how often each conditional branch was taken and not taken.

    top: rows in the report; 0 for all
    """

    def __init__(self, top: int = 20) -> None:
        self.taken = InstructionCounts(self, IPoint.TAKEN_BRANCH, lambda ins: ins.is_conditional)
        self.not_taken = InstructionCounts(self, IPoint.AFTER, lambda ins: ins.is_conditional)
        self.top = top

    def finish(self) -> Data:
        taken, not_taken = self.taken.totals(), self.not_taken.totals()
        sites: list[Data] = [
            {
                **site(ins),
                "target": ins.target,
                "executed": executed,
                "taken": taken[ins],
                "not_taken": not_taken[ins],
            }
            for ins, executed in (taken + not_taken).items()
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
        rows = ([s["executed"], s["taken"], percent(s["taken"], s["executed"]), s] for s in sites)
        return paragraphs(
            f"{executed:,} conditional branches, {percent(result['taken'], executed):.1f}% taken; "
            f"{one_way:,} of {len(sites):,} sites went one way only",
            site_table(["executed", "taken", "%"], rows, self.top),
        )
