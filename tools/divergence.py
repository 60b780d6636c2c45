"""How many of a SIMD group's lanes do the work."""

from emu import Arg, Data, Instruction, IPoint, Tool, jit, paragraphs, percent, site, site_table

_NARROWS = ("push", "while")


class _Lanes(jit.Record):
    executed: int
    active: int
    diverged: int
    stayed: int
    mask: jit.u64

    @jit.compiled
    def before(self, mask: int) -> None:
        self.executed += 1
        self.active += mask.bit_count()
        self.mask = mask

    @jit.compiled
    def after(self, mask: int) -> None:
        staying = mask & self.mask
        self.stayed += staying.bit_count()
        self.diverged += staying != 0 and staying != self.mask


class Divergence(Tool):
    """Count a shader's active lanes at each instruction, and where branches split them.

    top: rows in each table of the report; 0 for all
    """

    def __init__(self, top: int = 20) -> None:
        self.top, self.width = top, 1
        self.sites: dict[Instruction, _Lanes] = {}

    def on_ins(self, ins: Instruction) -> None:
        self.width = ins.routine.image.architecture.lanes
        if self.width > 1:
            lanes = self.sites[ins] = _Lanes()
            ins.insert_call(IPoint.BEFORE, lanes.before, Arg.ACTIVE_MASK)
            if _is_branch(ins):
                ins.insert_call(IPoint.AFTER, lanes.after, Arg.ACTIVE_MASK)

    def finish(self) -> Data:
        ran = [(ins, lanes) for ins, lanes in self.sites.items() if lanes.executed]
        executed, active = sum(n.executed for _, n in ran), sum(n.active for _, n in ran)
        return {
            "instructions": executed,
            "active_lanes": active,
            "percent": percent(active, executed * self.width),
            "diverged": sum(lanes.diverged for _, lanes in ran),
            "sites": [
                {
                    **site(ins),
                    "executed": n.executed,
                    "active_lanes": n.active,
                    "mean": n.active / n.executed,
                }
                for ins, n in ran
            ],
            "branches": [
                {
                    **site(ins),
                    "executed": n.executed,
                    "diverged": n.diverged,
                    "lanes_in": n.active,
                    "lanes_on": n.stayed,
                }
                for ins, n in ran
                if _is_branch(ins)
            ],
        }

    def render(self, result: Data) -> str:
        if self.width == 1:
            return "this guest has no lanes"
        idle = (
            [s["executed"] * self.width - s["active_lanes"], s["executed"], s["mean"], s]
            for s in result["sites"]
        )
        split = (
            [s["diverged"], s["executed"], s["lanes_in"], s["lanes_on"], s]
            for s in result["branches"]
        )
        idlest, splitting = (
            sorted((r for r in rows if r[0]), key=lambda r: -r[0]) for rows in (idle, split)
        )
        return paragraphs(
            f"{result['percent']:.1f}% of lanes were active in {result['instructions']:,} "
            f"instructions; branches split a SIMD group {result['diverged']:,} times",
            site_table(["diverged", "executed", "lanes in", "lanes on"], splitting, self.top),
            site_table(["idle lanes", "executed", "mean active"], idlest, self.top),
        )


def _is_branch(ins: Instruction) -> bool:
    """Jumps move the whole group. Lanes part where a flag narrows the mask."""
    return ins.mnemonic in _NARROWS and any(name.startswith("flag") for name in ins.reads)
