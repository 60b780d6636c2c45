"""The settings and flags of an eBPF program."""

from emu.instrument.options import BUDGET, READER, REPEAT, SEED, Option

OPTIONS = (
    Option(
        "type", "Program type, where the object does not tell.", metavar="TYPE", is_setting=True
    ),
    Option("packet", "One input packet.", metavar="HEX"),
    Option("pcap", "Input packets; - reads standard input.", "input", is_stream=True),
    Option("mem", "Input memory: r1 for raw code, else the context.", "input"),
    Option("ctx", "Set a context field.", metavar="FIELD=VALUE", repeats=True),
    REPEAT,
    Option("maps", "Start state of the maps, as JSON.", "input", repeats=True),
    Option("set", "Set a global variable.", metavar="GLOBAL=VALUE", repeats=True),
    Option("mock", "Fix a helper's result.", metavar="HELPER=VALUE", repeats=True),
    Option("btf", "Kernel types for CO-RE, raw or ELF.", "input", is_setting=True),
    Option(
        "share",
        "Make several objects' maps of this name one map.",
        metavar="MAP",
        repeats=True,
        is_setting=True,
    ),
    Option("kconfig", "A kernel's config, for __kconfig externs.", "input", is_setting=True),
    Option("time", "The clock at the first input: nanoseconds, or 90s, 2h, 1d.", metavar="TIME"),
    Option("maps_out", "Write the maps' end state.", "output"),
    Option("results", "Write each input's return value and packet.", "output"),
    Option("pcap_out", "Write the output packets.", "output"),
    Option("show_maps", "Report maps and globals by field.", "flag"),
    READER,
    SEED,
    BUDGET,
)
