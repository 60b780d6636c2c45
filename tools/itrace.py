"""Pin's itrace."""

from emu import Arg, Data, Instruction, IPoint, Tracer, paragraphs, site_table


class ITrace(Tracer):
    """Emit an event for each instruction that runs.

    routine: trace this routine alone
    last: how many of the newest events the result keeps
    """

    event, fields = "ins", ("pc",)

    def watch(self, ins: Instruction) -> None:
        ins.insert_record(IPoint.BEFORE, self.rows, Arg.PC)

    def finish(self) -> Data:
        return {"instructions": self.count, "last": self.last_events()}

    def render(self, result: Data) -> str:
        last = site_table([], ([event] for event in result["last"]), 0)
        return paragraphs(f"{result['instructions']:,} instructions", last and f"the last:\n{last}")
