"""The lives of values in registers."""

from emu import (
    Data,
    Image,
    Lifetimes,
    LiveRegisters,
    Tool,
    paragraphs,
    site,
    site_table,
    top_table,
    where,
)


class RegLife(Tool):
    """Measure registers' definitions, uses and lifetimes, register pressure and def-use edges.

    live: name the live registers at each instruction too
    top: rows in each table of the report; 0 for all
    """

    def __init__(self, live: bool = False, top: int = 20) -> None:
        self.names_live, self.top = live, top
        self.lifetimes, self.live = Lifetimes(self), LiveRegisters(self)
        self.names: tuple[str, ...] = ()

    def on_image(self, image: Image) -> None:
        self.names = image.architecture.registers

    def finish(self) -> Data:
        live = list(self.live)
        peak = max(live, key=lambda at: max(at.pressures), default=None)
        definitions = [
            {
                **site(found.ins),
                "register": found.register,
                "executed": found.executed,
                "total_lifetime": found.total_lifetime,
                "max_lifetime": found.max_lifetime,
            }
            for found in sorted(self.lifetimes.definitions(), key=lambda d: (d.ins.pc, d.register))
        ]
        edges = sorted((d.pc, use.pc, *rest) for d, use, *rest in self.lifetimes.dependences())
        return {
            "registers": self.registers(definitions),
            "peak": peak and {**site(peak.ins), "pressure": max(peak.pressures)},
            "pressure": [
                {
                    "pc": ins.pc,
                    "max": max(seen),
                    "mean": sum(n * times for n, times in seen.items()) / seen.total(),
                    **({"live": sorted(registers)} if self.names_live else {}),
                }
                for ins, seen, registers in live
            ],
            "definitions": definitions,
            "edges": [
                dict(zip(("def", "use", "register", "count"), e, strict=True)) for e in edges
            ],
        }

    def registers(self, definitions: list[Data]) -> dict[str, Data]:
        registers = {}
        for name in self.names:
            own = [entry for entry in definitions if entry["register"] == name]
            count = sum(entry["executed"] for entry in own)
            if count or self.live.uses[name]:
                registers[name] = {
                    "definitions": count,
                    "uses": self.live.uses[name],
                    "mean_lifetime": sum(entry["total_lifetime"] for entry in own) / (count or 1),
                    "max_lifetime": max((entry["max_lifetime"] for entry in own), default=0),
                }
        return registers

    def render(self, result: Data) -> str:
        if not (peak := result["peak"]):
            return "nothing ran"
        registers = ([name, *life.values()] for name, life in result["registers"].items())
        longest = (
            [entry["max_lifetime"], entry["executed"], entry["register"], entry]
            for entry in sorted(result["definitions"], key=lambda entry: -entry["max_lifetime"])
        )
        return paragraphs(
            f"peak pressure {peak['pressure']}, at {peak['pc']:#x}  {peak['text'].expandtabs(1)}  "
            f"{where(peak)}\n"
            f"{len(result['edges']):,} def-use edges; lifetimes are in instructions",
            top_table(["register", "definitions", "uses", "mean life", "max life"], registers, 0),
            site_table(["max life", "executed", "register"], longest, self.top),
        )
