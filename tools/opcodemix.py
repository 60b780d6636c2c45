"""Pin's opcodemix."""

from collections import Counter

from emu import (
    Data,
    Flow,
    Instruction,
    InstructionCounts,
    Tool,
    paragraphs,
    percent,
    site,
    top_table,
    where,
)

_CATEGORIES = {
    Flow.JUMP: "jump",
    Flow.BRANCH: "branch",
    Flow.CALL: "call",
    Flow.HELPER: "helper",
    Flow.TAIL_CALL: "helper",
    Flow.SYSCALL: "syscall",
    Flow.RETURN: "return",
    Flow.HALT: "halt",
}
_BY_ACCESS = (("compute", "store"), ("load", "load and store"))


class OpcodeMix(Tool):
    """Count executed instructions by mnemonic and by category.

    top: mnemonics in the report; 0 for all
    """

    def __init__(self, top: int = 20) -> None:
        self.counts, self.top = InstructionCounts(self), top

    def finish(self) -> Data:
        opcodes: Counter[str] = Counter()
        categories: Counter[str] = Counter()
        hottest: dict[str, Instruction] = {}
        for ins, count in sorted(
            self.counts.totals().items(), key=lambda item: (-item[1], item[0].pc)
        ):
            opcodes[ins.mnemonic] += count
            categories[_category(ins)] += count
            hottest.setdefault(ins.mnemonic, ins)
        return {
            "instructions": opcodes.total(),
            "opcodes": dict(opcodes.most_common()),
            "categories": dict(categories.most_common()),
            "hottest": {mnemonic: site(ins) for mnemonic, ins in hottest.items()},
        }

    def render(self, result: Data) -> str:
        total = result["instructions"]
        categories = ([n, percent(n, total), name] for name, n in result["categories"].items())
        opcodes = (
            [n, percent(n, total), name, where(result["hottest"][name])]
            for name, n in result["opcodes"].items()
        )
        return paragraphs(
            f"{total:,} instructions",
            top_table(["executed", "%", "category"], categories, 0),
            top_table(["executed", "%", "mnemonic", "most often at"], opcodes, self.top),
        )


def _category(ins: Instruction) -> str:
    if not ins.known:
        return "unknown"
    return _CATEGORIES.get(ins.flow) or _BY_ACCESS[ins.is_load][ins.is_store]
