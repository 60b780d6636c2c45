"""The settings and flags of a Linux program."""

from emu.instrument.options import BUDGET, SEED, Option

OPTIONS = (
    Option("args", repeats=True),
    Option("argv0"),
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
