"""Dead writes by source line: emu run -t examples/unread.py FILE"""

from collections import Counter

from emu import RegisterWrites, Tool, percent, site, top_table, where


class Unread(Tool):
    """Rank source lines by how many of their register writes nothing read.

    top: rows in the report; 0 for all
    """

    def __init__(self, top: int = 10):
        self.writes, self.top = RegisterWrites(self), top

    def finish(self):
        writes = list(self.writes)
        return {
            "writes": sum(write.executed for write in writes),
            "dead": sum(write.dead for write in writes),
            "sites": [
                {**site(write.ins), "register": write.register, "dead": write.dead}
                for write in writes
                if write.dead
            ],
        }

    def render(self, result):
        lines = Counter()
        for place in result["sites"]:
            lines[where(place)] += place["dead"]
        rows = ([n, percent(n, result["writes"]), line] for line, n in lines.most_common())
        return top_table(["dead", "% of writes", "where"], rows, self.top) or "no dead writes"
