"""The settings and flags of a shader."""

from emu.instrument.options import BUDGET, REPEAT, Option

OPTIONS = (
    Option("loop_trips", "Rounds of each shader loop; default 2.", "number", is_setting=True),
    REPEAT,
    BUDGET,
)
