"""DWARF's numbers for the tags, attributes and forms that emu reads."""

from enum import IntEnum


class Tag(IntEnum):
    ARRAY_TYPE = 0x01
    ENUMERATION_TYPE = 0x04
    FORMAL_PARAMETER = 0x05
    LEXICAL_BLOCK = 0x0B
    MEMBER = 0x0D
    POINTER_TYPE = 0x0F
    STRUCTURE_TYPE = 0x13
    TYPEDEF = 0x16
    UNION_TYPE = 0x17
    INLINED_SUBROUTINE = 0x1D
    BASE_TYPE = 0x24
    CONST_TYPE = 0x26
    SUBPROGRAM = 0x2E
    VARIABLE = 0x34
    VOLATILE_TYPE = 0x35
    RESTRICT_TYPE = 0x37
    ATOMIC_TYPE = 0x47


class At(IntEnum):
    LOCATION = 0x02
    NAME = 0x03
    BYTE_SIZE = 0x0B
    BIT_OFFSET = 0x0C
    BIT_SIZE = 0x0D
    STMT_LIST = 0x10
    LOW_PC = 0x11
    HIGH_PC = 0x12
    COMP_DIR = 0x1B
    CONST_VALUE = 0x1C
    UPPER_BOUND = 0x2F
    ABSTRACT_ORIGIN = 0x31
    COUNT = 0x37
    DATA_MEMBER_LOCATION = 0x38
    DECL_FILE = 0x3A
    DECL_LINE = 0x3B
    ENCODING = 0x3E
    FRAME_BASE = 0x40
    SPECIFICATION = 0x47
    TYPE = 0x49
    RANGES = 0x55
    CALL_COLUMN = 0x57
    CALL_FILE = 0x58
    CALL_LINE = 0x59
    DATA_BIT_OFFSET = 0x6B
    LINKAGE_NAME = 0x6E
    STR_OFFSETS_BASE = 0x72
    ADDR_BASE = 0x73
    RNGLISTS_BASE = 0x74
    ALIGNMENT = 0x88
    LOCLISTS_BASE = 0x8C
    MIPS_LINKAGE_NAME = 0x2007


# Each form's way of being stored, and what the stored value means. A number is a size in bytes.
FORMS: dict[int, tuple[int | str, str]] = {
    0x01: ("address", "address"),
    0x03: ("block2", "value"),
    0x04: ("block4", "value"),
    0x05: (2, "value"),
    0x06: (4, "value"),
    0x07: (8, "value"),
    0x08: ("string", "value"),
    0x09: ("block", "value"),
    0x0A: ("block1", "value"),
    0x0B: (1, "value"),
    0x0C: (1, "value"),
    0x0D: ("signed", "value"),
    0x0E: ("offset", "str"),
    0x0F: ("unsigned", "value"),
    0x10: ("offset", "entry in file"),
    0x11: (1, "entry"),
    0x12: (2, "entry"),
    0x13: (4, "entry"),
    0x14: (8, "entry"),
    0x15: ("unsigned", "entry"),
    0x17: ("offset", "value"),
    0x18: ("block", "value"),
    0x19: (0, "constant"),
    0x1A: ("unsigned", "string index"),
    0x1B: ("unsigned", "address index"),
    0x1C: (4, "shared entry"),
    0x1D: ("offset", "shared string"),
    0x1E: (16, "value"),
    0x1F: ("offset", "line_str"),
    0x20: (8, "value"),
    0x21: (0, "constant"),
    0x22: ("unsigned", "list index"),
    0x23: ("unsigned", "list index"),
    0x24: (8, "shared entry"),
    **{0x25 + n: (n + 1, "string index") for n in range(4)},
    **{0x29 + n: (n + 1, "address index") for n in range(4)},
    0x1F20: ("offset", "shared entry"),
    0x1F21: ("offset", "shared string"),
}
IMPLICIT_CONSTANT = 0x21
