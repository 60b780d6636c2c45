"""Writes that nothing reads."""

from emu import Data, DeadStores, RegisterWrites, Tool, paragraphs, percent, site, site_table


class DeadWrites(Tool):
    """Find register writes that are overwritten, clobbered or left unread on the path that ran.

    memory: find dead stores too, with what killed each
    flags: count writes to flags and other special registers too
    live: list the sites whose writes were always read too
    top: rows in the report; 0 for all
    """

    def __init__(
        self, memory: bool = False, flags: bool = False, live: bool = False, top: int = 20
    ) -> None:
        self.writes, self.live, self.top = RegisterWrites(self, flags), live, top
        self.stores = DeadStores(self) if memory else None

    def finish(self) -> Data:
        writes = list(self.writes)
        listed = [write for write in writes if write.dead or self.live]
        listed.sort(key=lambda w: (-w.dead, w.ins.pc, w.register))
        result = {
            "writes": sum(write.executed for write in writes),
            "dead": sum(write.dead for write in listed),
            "sites": [
                {**site(ins), "register": register, "executed": executed, "dead": dead}
                for ins, register, executed, dead in listed
            ],
        }
        return {**result, "memory": _memory(self.stores)} if self.stores else result

    def render(self, result: Data) -> str:
        rows = ([s["dead"], s["executed"], s["register"], s] for s in result["sites"])
        parts = [
            _share(result["dead"], result["writes"], "register writes"),
            site_table(["dead", "executed", "register"], rows, self.top),
        ]
        if memory := result.get("memory"):
            rows = (
                [s["dead"], s["executed"], hex(s["killed_by"][0]["pc"]), s] for s in memory["sites"]
            )
            parts.append(_share(memory["dead"], memory["stores"], "stores"))
            parts.append(site_table(["dead", "executed", "killer"], rows, self.top))
        return paragraphs(*parts)


def _memory(found: DeadStores) -> Data:
    stores = sorted(found, key=lambda store: (-store.dead, store.ins.pc))
    return {
        "stores": sum(store.executed for store in stores),
        "dead": sum(store.dead for store in stores),
        "sites": [
            {
                **site(ins),
                "executed": executed,
                "dead": dead,
                "killed_by": [{**site(killer), "count": count} for killer, count in killers],
            }
            for ins, executed, dead, killers in stores
            if dead
        ],
    }


def _share(dead: int, total: int, what: str) -> str:
    return f"{dead:,} of {total:,} {what} were dead ({percent(dead, total):.1f}%)"
