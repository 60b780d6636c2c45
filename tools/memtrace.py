"""Pin's pinatrace, with values."""

from emu import Arg, Data, Instruction, IPoint, Rows, Tracer, paragraphs, site_table

_ACCESS = (Arg.PC, Arg.MEM_IS_WRITE, Arg.MEM_ADDRESS, Arg.MEM_SIZE, Arg.MEM_VALUE)


class MemTrace(Tracer):
    """Emit an event for each load and store, with its address and value.

    routine: trace this routine alone
    last: how many of the newest events the result keeps
    """

    event, fields = "access", ("pc", "is_write", "address", "size", "value")
    writes = 0

    def watch(self, ins: Instruction) -> None:
        if ins.is_load or ins.is_store:
            ins.insert_record(IPoint.AFTER, self.rows, *_ACCESS)
            if ins.can_be_taken:  # an x86 call or return uses the stack, and has no AFTER
                ins.insert_record(IPoint.TAKEN_BRANCH, self.rows, *_ACCESS)

    def take(self, rows: Rows) -> None:
        super().take(rows)
        self.writes += int(rows["is_write"].sum())

    def finish(self) -> Data:
        reads = self.count - self.writes
        last = [{**e, "region": str(self.locate(e["address"]) or "")} for e in self.last_events()]
        return {"reads": reads, "writes": self.writes, "last": last}

    def render(self, result: Data) -> str:
        rows = (
            ["RW"[e["is_write"]], hex(e["address"]), e["region"], e["size"], hex(e["value"]), e]
            for e in result["last"]
        )
        last = site_table(["", "address", "in", "size", "value"], rows, 0)
        totals = f"{result['reads']:,} reads, {result['writes']:,} writes"
        return paragraphs(totals, last and f"the last:\n{last}")
