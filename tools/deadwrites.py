"""Writes that nothing reads."""

from collections import Counter

from emu import Image, Instruction
from emu.tools._effects import Effect, Effects, slots_in
from emu.tools._liveness import Liveness
from emu.tools._paths import PathTool, Tokens
from emu.tools._report import SITE_HEADINGS, Data, paragraphs, percent, site, site_cells, top_table
from emu.tools._stores import DeadStores


class DeadWrites(PathTool):
    """Find register writes that are overwritten, clobbered or left unread on the path that ran.

    memory: find dead stores too, with what killed each
    flags: count writes to flags and other special registers too
    live: list the sites whose writes were always read too
    top: rows in the report; 0 for all
    """

    def __init__(
        self, memory: bool = False, flags: bool = False, live: bool = False, top: int = 20
    ) -> None:
        super().__init__()
        self.stores = DeadStores(self) if memory else None
        self.flags, self.live, self.top = flags, live, top
        self.instructions: dict[int, Instruction] = {}
        self.executed: Counter[tuple[int, str]] = Counter()
        self.dead: Counter[tuple[int, str]] = Counter()

    def prepare(self) -> None:
        self.effects = Effects(self.architecture, self.blocks)
        self.liveness = Liveness(self.effects.steps, self.judge, self.counted, cautious=True)

    def on_image(self, image: Image) -> None:
        super().on_image(image)
        if self.stores:
            self.stores.watch_image(image)

    def on_ins(self, ins: Instruction) -> None:
        self.instructions[ins.pc] = ins
        if self.stores:
            self.stores.watch(ins)

    def follow(self, tokens: Tokens, times: int) -> None:
        self.liveness.follow(self.effects.follow(tokens), times)

    def counted(self, effect: Effect) -> int:
        return effect.writes if self.flags else effect.writes & effect.in_view

    def judge(self, effect: Effect, live_before: int, live_after: int, count: int) -> None:
        for slot in slots_in(self.counted(effect)):
            assert effect.ins
            key = effect.ins.pc, self.effects.names[slot]
            self.executed[key] += count
            if not live_after >> slot & 1:
                self.dead[key] += count

    def finish(self) -> Data:
        self.follow_the_rest()
        self.liveness.flush()
        keys = sorted(self.executed if self.live else self.dead, key=lambda k: (-self.dead[k], k))
        sites = [
            {
                **site(self.instructions[pc]),
                "register": register,
                "executed": self.executed[pc, register],
                "dead": self.dead[pc, register],
            }
            for pc, register in keys
        ]
        result = {"writes": self.executed.total(), "dead": self.dead.total(), "sites": sites}
        return {**result, "memory": self.stores.result()} if self.stores else result

    def render(self, result: Data) -> str:
        rows = ([s["dead"], s["executed"], s["register"], *site_cells(s)] for s in result["sites"])
        parts = [
            _share(result["dead"], result["writes"], "register writes"),
            top_table(["dead", "executed", "register", *SITE_HEADINGS], rows, self.top),
        ]
        if memory := result.get("memory"):
            stores = (
                [s["dead"], s["executed"], hex(s["killed_by"][0]["pc"]), *site_cells(s)]
                for s in memory["sites"]
            )
            parts.append(_share(memory["dead"], memory["stores"], "stores"))
            parts.append(
                top_table(["dead", "executed", "killer", *SITE_HEADINGS], stores, self.top)
            )
        return paragraphs(*parts)


def _share(dead: int, total: int, what: str) -> str:
    return f"{dead:,} of {total:,} {what} were dead ({percent(dead, total):.1f}%)"
