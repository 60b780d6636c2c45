"""A data-cache simulator, after Pin's dcache: emu run -t dcache.py:size=16384 -- /bin/ls"""

from emu import Arg, IPoint, Tool, UsageError, jit, table


class Cache(jit.Record):
    """Its compiled methods run as native code, with no call to Python for each access."""

    line: jit.u64
    ways: jit.u64
    sets: jit.u64
    held: jit.Array[jit.u64]  # for each set, its line numbers plus 1, the most recently used first
    accesses: jit.Array[jit.u64]  # loads, then stores
    misses: jit.Array[jit.u64]

    def __init__(self, size, line, ways):
        self.line, self.ways, self.sets = line, ways, size // (line * ways)
        self.held = jit.array(jit.u64, size // line)
        self.accesses, self.misses = jit.array(jit.u64, 2), jit.array(jit.u64, 2)

    @jit.compiled
    def access(self, site: "Site", address: int, size: int, is_write: int) -> None:
        missed = False
        for line in range(address // self.line, (address + size - 1) // self.line + 1):
            missed |= self.is_miss(line)
        self.accesses[is_write] += 1
        self.misses[is_write] += missed
        site.misses += missed

    @jit.compiled
    def is_miss(self, line: int) -> bool:
        first, moving = line % self.sets * self.ways, line + 1
        for way in range(first, first + self.ways):
            self.held[way], moving = moving, self.held[way]
            if moving == line + 1:
                return False
        return True


class Site(jit.Record):
    misses: jit.u64

    def __init__(self, ins):
        self.ins = ins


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
        self.cache, self.top, self.sites = Cache(size, line, ways), top, []

    def on_ins(self, ins):
        if ins.is_load or ins.is_store:
            self.sites.append(site := Site(ins))
            access = Arg.MEM_ADDRESS, Arg.MEM_SIZE, Arg.MEM_IS_WRITE
            ins.insert_call(IPoint.BEFORE, self.cache.access, site, *access)

    def finish(self):
        cache, worst = self.cache, sorted(self.sites, key=lambda site: -site.misses)[: self.top]
        return {
            "loads": {"accesses": cache.accesses[0], "misses": cache.misses[0]},
            "stores": {"accesses": cache.accesses[1], "misses": cache.misses[1]},
            "worst": [
                {"misses": site.misses, "pc": site.ins.pc, "where": self.where(site.ins)}
                for site in worst
                if site.misses
            ],
        }

    def where(self, ins):
        return str(ins.source or ins.routine.name)

    def render(self, result):
        totals = ([kind, *result[kind].values()] for kind in ("loads", "stores"))
        worst = ([site["misses"], hex(site["pc"]), site["where"]] for site in result["worst"])
        tables = table(["", "accesses", "misses"], totals), table(["misses", "pc", "where"], worst)
        return "\n\n".join(tables)
