"""Ways to damage bytes, ELF files, text and trees of plain data. Each takes a random.Random."""

import functools
import re
import struct
from contextlib import suppress

EDGES = (
    *(0, 1, 2, 3, 4, 7, 8, 16, 31, 32, 63, 64, 127, 128, 255, 256, 4096, 65535, 65536),
    *(1 << 20, 1 << 24, 1 << 28, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 1 << 40, 2**63 - 1, 2**63),
    *(-1, -2, -8, -(2**31), -(2**63)),
)
_ODD_TEXT = (
    *("", " ", "\t", "\n", "\r\n", "\0", "\ufeff", "\u00b2", "\u0663", "\u2028", "\u0130", "\x1b"),
    *"\"'\\,:;.-+*/#()[]{}<>=&|@%$",
    *("0x", "0b", "08", "1e999", "nan", "1.5", "1_", "9" * 5000, "0x" + "f" * 5000, "(" * 2000),
)
_ODD_VALUES = (None, True, 1.5, float("inf"), float("nan"), 2**64 - 1, [], {}, [[]], {"": {}})
_ODD_VALUES += tuple(functools.reduce(lambda v, _: [v], range(n), 0) for n in (190, 600))
_TOKEN = re.compile(r"\w+|\s+|.", re.DOTALL)


def rounds(rng):
    return range(rng.choice((1, 1, 1, 2, 2, 4, 8)))


def damage(data, rng, spans=None):
    """Overwrite a few fields, within `spans` if they are given. Nothing moves."""
    data = bytearray(data)
    for _ in rounds(rng) if data else ():
        span, width = rng.choice(spans or [range(len(data))]), rng.choice((1, 1, 2, 4, 4, 8))
        at, other = (span.start + rng.randrange(len(span)) // width * width for _ in range(2))
        old = int.from_bytes(data[at : at + width], "little")
        new = rng.choice(
            (
                rng.choice(EDGES),
                rng.randrange(40),
                old + rng.choice((-8, -4, -1, 1, 4, 8)),
                old ^ 1 << rng.randrange(8 * width),
                int.from_bytes(data[other : other + width], "little"),
            )
        )
        data[at : at + width] = (new % 256**width).to_bytes(width, "little")[: len(data) - at]
    return bytes(data)


def splice(items, rng):
    """Drop, repeat or move a run of items."""
    start, to = (rng.randint(0, len(items)) for _ in range(2))
    end = start + rng.choice((1, 1, 2, 8, 16, len(items)))
    kept = rng.choice((items, items[:start] + items[end:]))
    return kept[:to] + items[start:end] * rng.choice((0, 1, 1, 3)) + kept[to:]


def damage_or_splice(data, rng):
    return splice(data, rng) if rng.random() < 0.2 else damage(data, rng)


def damage_elf(data, rng):
    """Each table and section is as likely a place as any other, however long."""
    spans = [range(16, 64)]
    with suppress(struct.error, OverflowError):
        segments, sections, segment_count, count = struct.unpack_from("<32xQQ8xH2xH", data)
        spans += [range(segments, segments + 56 * segment_count)]
        spans += [range(sections, sections + 64 * count)] * 2
        for number in range(min(count, 200)):
            flags, at, size = struct.unpack_from("<8xQ8xQQ", data, sections + 64 * number)
            is_btf = data[at : at + 2] == b"\x9f\xeb"
            spans += [range(at, at + size)] * (4 if is_btf else 2 if flags else 1)
    return damage(data, rng, [span for span in spans if span.start < span.stop <= len(data)])


def damage_text(data, rng, words=()):
    """Swap tokens for one another, for `words`, and for numbers and signs that break parsers."""
    text = data.decode(errors="replace")
    if rng.random() < 0.2:
        return "".join(splice(text.splitlines(keepends=True), rng)).encode()
    tokens = _TOKEN.findall(text) or [""]
    numbers = [at for at, token in enumerate(tokens) if token[-1:].isdigit()]
    for _ in rounds(rng):
        if numbers and rng.random() < 0.4:
            at, number = rng.choice(numbers), rng.choice((str, hex))(rng.choice(EDGES))
            tokens[at] = re.match(r"[a-zA-Z_]*", tokens[at])[0] + number
        else:
            at, new = rng.randrange(len(tokens)), rng.choice((tokens, _ODD_TEXT, words or tokens))
            tokens[at] = rng.choice(("", "", tokens[at])) + rng.choice(new)
    return "".join(tokens).encode()


def damage_tree(value, rng):
    """A copy of JSON or msgpack data with one node changed."""
    if isinstance(value, dict | list) and value and rng.random() < 0.85:
        copy = value.copy()
        key = rng.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
        copy[key] = damage_tree(copy[key], rng)
        return copy
    if rng.random() < 0.4:
        return rng.choice((rng.choice(_ODD_VALUES), rng.choice(EDGES), rng.choice(_ODD_TEXT)))
    match value:
        case dict() if value and rng.random() < 0.5:
            old, new = rng.choice(list(value)), rng.choice(_ODD_TEXT)
            return {new if key == old else key: item for key, item in value.items()}
        case dict():
            return dict(splice(list(value.items()), rng))
        case list():
            return splice(value, rng)
        case bytes():
            return damage_or_splice(value, rng)
        case str():
            return damage_text(value.encode(errors="replace"), rng).decode()
        case int():
            return rng.choice((value - 1, value + 1, rng.choice(EDGES)))
    return [value]
