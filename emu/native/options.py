"""The settings and flags of a Linux program."""

from emu.instrument.options import ARGUMENTS, BUDGET, CALLED_AS, SEED, Option

OPTIONS = (
    ARGUMENTS,
    CALLED_AS,
    Option("sysroot", "Where a foreign program's libraries are.", "folder", is_setting=True),
    Option(
        "env",
        "Add to a process's environment.",
        metavar="NAME[=VALUE]",
        repeats=True,
        is_setting=True,
    ),
    SEED,
    BUDGET,
)
