"""The loader's fixtures, and what their programs return."""

import functools

from needs import FIXTURES

from emu.loaders.bpf.reader import read_object

LOADING = FIXTURES / "loading"
COMPILED = sorted(f"compilers/{path.name}" for path in (LOADING / "compilers").glob("*.o"))

# For each program of core.bpf.c: its result with its own types, and with core_target.bpf.c's.
CORE_RESULTS = {
    "moved_offset": (0, 4),
    "narrowed_size": (4, 2),
    "element_offset": (40, 72),
    "last_element_exists": (1, 0),
    "hidden_offset": (56, 12),
    "tail_offset": (70, 95),
    "removed_exists": (1, 0),
    "retyped_exists": (1, 0),
    "flag_offset": (64, 88),
    "flag_size": (4, 2),
    "flag_signed": (0, 1),
    "flag_left_shift": (61, 50),
    "flag_right_shift": (61, 59),
    "flavour_added": (0, 80),
    "flavour_moved": (0, 4),
    "sample_size": (72, 96),
    "gone_exists": (1, 0),
    "gone_size": (4, 0),
    "handler_exists": (1, 1),
    "changed_handler_exists": (1, 0),
    "pair_matches": (1, 1),
    "mismatched_matches": (1, 0),
    "colour_matches": (1, 0),
    "green_value": (2, 6),
    "huge_value": (1, 9),
    "guarded_enumerator": (3, 77),
    "load_narrowed": (0x07060504, 0x0B0A),
}


@functools.cache
def fixture(name):
    return read_object((LOADING / name).read_bytes())


def instruction(description, pc):
    """The 16 bytes at `pc`."""
    return b"".join(section.data for section in description.code)[pc : pc + 16]


def function(description, name):
    return next(each for each in description.functions if each.name == name)


def within(description, name, pcs):
    found = function(description, name)
    return sorted(pc for pc in pcs if found.pc <= pc < found.pc + found.size)
