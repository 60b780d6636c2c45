"""A data-cache simulator, after Pin's dcache: emu run -t dcache.py:size=16384 -- /bin/ls"""

from collections import Counter, defaultdict

from emu import Arg, IPoint, Tool, UsageError, table


class DCache(Tool):
    """Simulate a set-associative, write-allocate cache that evicts the least recently used line.

    size: of the cache, in bytes
    line: bytes in a line
    ways: lines in a set
    top: how many of the instructions that miss most to report
    """

    def __init__(self, size: int = 32768, line: int = 64, ways: int = 8, top: int = 10):
        if min(size, line, ways) < 1 or size % (line * ways):
            raise UsageError("dcache: size must be a multiple of line * ways, and all above 0")
        self.line, self.ways, self.top = line, ways, top
        self.set_count = size // (line * ways)
        self.sets = defaultdict(list)  # of line numbers, the most recently used last
        self.accesses, self.misses, self.misses_at = Counter(), Counter(), Counter()
        self.instructions = {}
        # Records are written inline and arrive in batches, which beats a call for each access.
        self.rows = self.buffer(self.simulate)

    def on_ins(self, ins):
        if ins.is_load or ins.is_store:
            self.instructions[ins.pc] = ins
            ins.insert_record(
                IPoint.BEFORE, self.rows, Arg.PC, Arg.MEM_ADDRESS, Arg.MEM_SIZE, Arg.MEM_IS_WRITE
            )

    def simulate(self, rows):
        for pc, address, size, is_write in rows.tolist():
            lines = range(address // self.line, (address + size - 1) // self.line + 1)
            self.accesses[is_write] += 1
            if sum(map(self.is_miss, lines)):
                self.misses[is_write] += 1
                self.misses_at[pc] += 1

    def is_miss(self, line):
        held = self.sets[line % self.set_count]
        missed = line not in held
        if not missed:
            held.remove(line)
        elif len(held) == self.ways:
            del held[0]
        held.append(line)
        return missed

    def finish(self):
        return {
            "loads": {"accesses": self.accesses[0], "misses": self.misses[0]},
            "stores": {"accesses": self.accesses[1], "misses": self.misses[1]},
            "worst": [
                {"misses": misses, "pc": pc, "where": self.where(self.instructions[pc])}
                for pc, misses in self.misses_at.most_common(self.top)
            ],
        }

    def where(self, ins):
        return str(ins.source or ins.routine.name)

    def render(self, result):
        totals = ([kind, *result[kind].values()] for kind in ("loads", "stores"))
        worst = ([site["misses"], hex(site["pc"]), site["where"]] for site in result["worst"])
        tables = table(["", "accesses", "misses"], totals), table(["misses", "pc", "where"], worst)
        return "\n\n".join(tables)
