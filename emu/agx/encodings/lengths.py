"""How long an instruction is, from its bytes alone. The low three bits give its family."""

from collections.abc import Iterable


def _by_length(opcodes: dict[int, str]) -> dict[int, int]:
    return {int(opcode, 16): size for size, some in opcodes.items() for opcode in some.split()}


# apple9's family 7, by the low 11 bits.
_APPLE9_FIXED = _by_length(
    {
        4: "40f 50f 48f 28f",
        6: "407 157 60f 58f 31f 287 207 457 36f 15f",
        8: "417 527 627 7a7 4a7 5a7 657 "
        "037 137 237 337 637 0b7 1b7 2b7 3b7 5b7 6b7 7b7 "
        "03f 13f 23f 33f 63f 0bf 1bf 2bf 3bf 5bf 6bf 7bf",
        10: "00f 08f 10f 727 02f 12f 22f 32f 52f 0af 1af 2af 19f 11f 497 327 427 1a7 3a7 "
        "047 147 0c7 1c7 447 547 4c7 5c7 217 717 537 737 05f",
        12: "027 127 227 0a7 2a7 09f 01f 397 797 06f 517 367 0cf 2cf 647 6c7 667 6e7 117",
        14: "067 267 0e7 2e7 167 6a7 2df 25f",
        16: "0d7",
    }
)


def apple9(code: bytes, at: int) -> int | None:
    first = code[at]
    family = first & 7
    if family == 7:
        if first == 7 and not code[at + 1] & 7:  # which much of apple10's code starts with too
            return 8 if code[at + 2] & 0xFC == 0x54 else None
        return _APPLE9_FIXED.get(first | (code[at + 1] & 7) << 8)
    if family == 6:
        return 2 if not first & 8 else 8 if code[at + 1] else 4
    if family == 5:
        return 14
    if family == 4:
        return (4, 8, 8, 10)[code[at + 2] & 3] if code[at + 1] & 0x80 else 2
    operation = code[at + 2] & 7
    if family == 3:
        return 10 if operation >= 6 else 4
    if family == 2:
        return (8, 8, 10, 14)[code[at + 4] & 3] if operation & 1 else 6
    if operation < 4:
        return 4
    extension = code[at + 4] & 3
    if family == 1 and operation == 7 and not extension:  # the perspective multiply
        return 8
    return 12 if operation == 5 and extension >= 2 else 6 + 2 * extension


def _each(size: int, codes: Iterable[int]) -> dict[int, int]:
    return dict.fromkeys(codes, size)


_ANY = range(16)

# apple10's family 7, by the low bits of bytes 2, 4 and then 6.
_APPLE10_FIXED = {
    (0, 1): {**_each(12, (1, 6, 9, 14)), **_each(14, (2, 10)), 8: 10},
    (0, 2): {
        **_each(14, (0, 1, 2, 4)),
        **_each(12, (3, 7)),
        **_each(10, (8, 9, 10, 11, 12, 14, 15)),
    },
    (0, 3): _each(10, _ANY),
    (1, 0): {**_each(10, (0, 1, 2, 3, 8, 9, 10, 11)), **_each(12, (12, 13))},
    (1, 2): {8: 16, 9: 14, 14: 14, 15: 8},
    (4, 0): {4: 8, 5: 8},
    (4, 1): {**_each(14, (0, 1)), **_each(12, (2, 3, 9, 10, 11))},
    (4, 2): {**_each(10, range(7)), 8: 14},
    (4, 3): _each(10, _ANY),
    (5, 0): _each(14, _ANY),
    (5, 1): _each(14, _ANY),
    (5, 2): _each(10, _ANY),
}
# apple10's family 1, by the operation and then the low bits of byte 4.
_APPLE10_FLOAT = {4: (6, 8, 12, None), 5: (6, 8, 14, None), 6: (6, 8, 10, 12), 7: (16,) * 4}


def apple10(code: bytes, at: int) -> int | None:
    """Fitted to the boundaries that Apple's decoder reports."""
    first = code[at]
    family = first & 7
    if family == 4:
        return (4, 8, 8, 10)[code[at + 2] & 3] if code[at + 1] & 0x80 else 2
    if family == 6 and not first & 8:
        return 2
    third = code[at + 2]
    operation = third & 7
    if family == 7:
        return _apple10_long(code, at, operation)
    if family == 6:
        return 4 if not third & 1 else 10 if third & 0x10 else 6
    if family == 5:
        return 18 if operation == 1 else None
    if family == 3:
        if operation < 6:
            return 4
        table = code[at + 4]
        ignores_second = third & 1 == table >> 1 & 1 and table & 1 == code[at + 5] >> 3 & 1
        return 8 if ignores_second else 10
    if family == 2:
        return _apple10_select(code, at, operation)
    if operation < 4:
        return 4
    extension = code[at + 4] & 3
    return _APPLE10_FLOAT[operation][extension] if family else 6 + 2 * extension


def _apple10_select(code: bytes, at: int, operation: int) -> int:
    if not operation & 1:
        return 6
    if (extension := code[at + 4] & 3) < 3:
        return (8, 8, 10)[extension]
    if code[at] & 8 and operation & 2:  # writes a flag
        return 10 if code[at + 2] & 0x20 else 12
    if code[at + 6] & 4:  # compares integers
        return 16 if operation == 1 else 14
    return 14 if operation == 7 else 16


def _apple10_long(code: bytes, at: int, operation: int) -> int | None:
    if operation == 2:  # texture
        if not code[at + 4] & 1:
            return 8
        return 10 if not code[at + 8] & 1 else 22 if code[at + 10] & 1 else 14
    if operation == 3:  # memory
        extended = code[at + 7] & 0x80
        if code[at + 6] & 4:  # atomic
            return 12 if extended else 10
        return 8 if not extended else 14 if code[at + 8] & 1 else 10
    if operation == 7:  # memory, with a mask of elements
        return 10 if not code[at + 9] & 0x80 else 16 if code[at + 10] & 1 else 12
    selector = operation, code[at + 4] & 3
    if selector == (0, 0):  # barrier
        return 6
    return _APPLE10_FIXED.get(selector, {}).get(code[at + 6] & 15)
