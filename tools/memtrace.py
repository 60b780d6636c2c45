"""Pin's pinatrace, with values."""

from emu import Arg, Data, Instruction, IPoint, Rows, Tracer, Transfer, paragraphs, site_table

_ACCESS = (Arg.PC, Arg.MEM_IS_WRITE, Arg.MEM_ADDRESS, Arg.MEM_SIZE, Arg.MEM_VALUE)


class MemTrace(Tracer):
    """Emit an event for each load and store, those of system calls included.

    routine: trace this routine alone
    last: how many of the newest events the result keeps
    helpers: include those of eBPF helpers, which then run as Python
    regions: name the region in each event, at the cost of a Python call
    """

    event = "access"
    fields: tuple[str, ...] = ("pc", "is_write", "address", "size", "value")

    def __init__(
        self,
        routine: str | None = None,
        last: int = 10,
        helpers: bool = False,
        regions: bool = False,
    ) -> None:
        super().__init__(routine, last)
        self.helpers, self.regions, self.writes = helpers, regions, 0
        self.names: list[str] = []  # of the regions of the rows in the buffer
        self.rows.shape(self.fields)
        self.fields += ("region",) * regions

    def watch(self, ins: Instruction) -> None:
        if ins.is_load or ins.is_store:
            # An x86 call or return uses the stack.
            point = IPoint.TAKEN_BRANCH if ins.can_be_taken else IPoint.AFTER
            if self.regions:
                ins.insert_call(point, self.accessed, *_ACCESS)
            else:
                ins.insert_record(point, self.rows, *_ACCESS)
        if ins.is_syscall and (self.helpers or not ins.is_call):
            ins.insert_call(IPoint.AFTER, self.transferred, ins.pc, Arg.TRANSFERS)

    def transferred(self, pc: int, transfers: tuple[Transfer, ...]) -> None:
        for address, data, is_write in transfers:
            self.accessed(pc, is_write, address, len(data), int.from_bytes(data[:8], "little"))

    def accessed(self, pc: int, is_write: int, address: int, size: int, value: int) -> None:
        if self.regions:
            self.names.append(self.name_of(address))
        self.rows.append(pc, is_write, address, size, value)

    def name_of(self, address: int) -> str:
        return str(self.locate(address) or "")

    def take(self, rows: Rows) -> None:
        if self.regions:
            import numpy
            from numpy.lib.recfunctions import append_fields

            rows = append_fields(rows, "region", numpy.array(self.names), usemask=False)
            self.names = []
        super().take(rows)
        self.writes += int(rows["is_write"].sum())

    def finish(self) -> Data:
        reads = self.count - self.writes
        last = self.last_events()
        for event in () if self.regions else last:
            event["region"] = self.name_of(event["address"])
        return {"reads": reads, "writes": self.writes, "last": last}

    def render(self, result: Data) -> str:
        rows = (
            ["RW"[e["is_write"]], hex(e["address"]), e["region"], e["size"], hex(e["value"]), e]
            for e in result["last"]
        )
        last = site_table(["", "address", "in", "size", "value"], rows, 0)
        totals = f"{result['reads']:,} reads, {result['writes']:,} writes"
        return paragraphs(totals, last and f"the last:\n{last}")
