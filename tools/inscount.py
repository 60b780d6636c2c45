"""Pin's first example."""

from emu import Data, Runs, Tool


class InsCount(Tool):
    """Count instructions, in all and for each invocation."""

    def __init__(self) -> None:
        self.total = self.invocations = 0
        self.least: int | None = None
        self.most: int | None = None
        self.dearest: int | None = None

    def on_runs(self, runs: Runs) -> None:
        counts, (total, least, most) = runs.instructions, runs.extent()
        self.total += total
        self.invocations += len(counts)
        if self.least is None or least < self.least:
            self.least = least
        if self.most is None or most > self.most:
            self.most, self.dearest = most, runs.first + counts.index(most)

    def finish(self) -> Data:
        return {
            "instructions": self.total,
            "min": self.least,
            "mean": self.total / self.invocations if self.invocations else None,
            "max": self.most,
            "dearest": self.dearest,
        }

    def render(self, result: Data) -> str:
        text = f"{result['instructions']:,} instructions"
        if self.invocations > 1:
            text += (
                f"\nfor an invocation: min {result['min']:,}, mean {result['mean']:,.1f}, "
                f"max {result['max']:,} (invocation {result['dearest']})"
            )
        return text
