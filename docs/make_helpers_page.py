"""Write docs/helpers.md from emu's own tables: python docs/make_helpers_page.py."""

from pathlib import Path
from textwrap import fill

from emu.ebpf.isa.helper_numbers import SIGNATURES
from emu.ebpf.kernel.catalogue import all_models
from emu.ebpf.maps.kinds import KINDS
from emu.ebpf.runtime.program_types import TYPES

INTRODUCTION = (
    "`docs/make_helpers_page.py` writes this page. [Maps](maps.md), [networking](networking.md) "
    "and [tracing](tracing.md) say how the models behave. Any helper or kfunc can be "
    "[mocked](ebpf.md#the-library); one with neither a model nor a mock is a fault that names it."
)


def spelled(names):
    return ", ".join(f"`{name}`" for name in names)


def page():
    models = all_models()
    helpers = {signature.name for signature in SIGNATURES.values()}
    lines = [
        "# Supported helpers, maps and program types",
        "",
        fill(INTRODUCTION, 100, break_on_hyphens=False),
        "",
        "## Helpers",
        "",
        "| Number | Helper | Modelled |",
        "|---|---|---|",
        *(
            f"| {number} | `{name}` | {'yes' if name in {*models, 'bpf_tail_call'} else 'no'} |"
            for number, (name, _) in SIGNATURES.items()
        ),
        "",
        "## Modelled kfuncs",
        "",
        fill(spelled(sorted(models.keys() - helpers)), 100),
        "",
        "## Map types",
        "",
        "| Number | Type | Modelled |",
        "|---|---|---|",
        *(
            f"| {n} | `{kind.name}` | {'yes' if kind.model else 'no'} |"
            for n, kind in KINDS.items()
        ),
        "",
        "## Program types",
        "",
        "| `--type` | Sections that imply it | First parameters that imply it |",
        "|---|---|---|",
        *(
            f"| `{row.name}` | {spelled(row.sections.split())} | {spelled(row.structs.split())} |"
            for row in TYPES.values()
        ),
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("helpers.md").write_text(page())
