"""The settings and flags of a shader."""

from emu.instrument.options import BUDGET, REPEAT, Option

OPTIONS = (
    Option("grid", "Threads of a shader; with it, a run computes.", metavar="X[,Y[,Z]]"),
    Option("threadgroup", "Threads in each threadgroup.", metavar="X[,Y[,Z]]"),
    Option(
        "buffer",
        "A shader's buffer: .npy, raw, or zeros:N[:TYPE].",
        "input",
        "SLOT=FILE",
        repeats=True,
        is_keyed=True,
    ),
    Option("uniform", "A shader's uniform: u6=7.", metavar="NAME=VALUE", repeats=True),
    Option("buffer_out", "Save a buffer.", "output", "SLOT=FILE", repeats=True, is_keyed=True),
    Option("entry", "The offset at which a shader starts.", "number", least=0),
    Option("loop_trips", "Rounds of each shader loop; default 2.", "number", is_setting=True),
    REPEAT,
    BUDGET,
)
