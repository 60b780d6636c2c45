"""The operands of a decoded instruction. Each makes its own text from its parts."""

from functools import cache

LANES, GENERAL_REGISTERS, FLAGS = 32, 128, 6

_SPECIAL_NAMES = {
    2: "simd_elem",
    93: "vertex_id",
    **{
        first + n: f"{name}_{axis}"
        for first, name in ((24, "group_size"), (28, "group"), (32, "grid"), (36, "local"))
        for n, axis in enumerate("xyz")
    },
}


class Value:
    """By itself a bare word, such as a pixel format. Values are shared, and never change."""

    storage: tuple[str, ...] = ()  # what it reads or writes, as tools name it
    number = 0

    def __init__(self, text: str, storage: tuple[str, ...] = ()) -> None:
        self.text, self.storage = text, storage

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Value) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.text}>"


ABSENT = Value("")  # an option at its default
MINUS_ZERO = Value("-0")  # as typed, it has a sign only where a float is wanted


class Register(Value):
    """`count` 16-bit halves from the `first`, in the general (`r`) or uniform (`u`) file."""

    def __init__(self, file: str, first: int, count: int, marks: tuple[str, ...] = ()) -> None:
        self.file, self.first, self.count, self.marks = file, first, count, marks
        name, self.storage, self.halved = _name(file, first, first + count)
        self.text = ".".join((name, *marks))


@cache
def _name(file: str, first: int, end: int) -> tuple[str, tuple[str, ...], list[str]]:
    """With their storage, and the registers of which they have one half alone."""
    low, high = (f"{file}{half >> 1}{'lh'[half & 1]}" for half in (first, end - 1))
    wholes = [f"{file}{number}" for number in range(first + 1 >> 1, end >> 1)]
    storage = (*[low][: first & 1], *wholes, *[high][: end & 1])
    if not (halved := [f"{file}{edge >> 1}" for edge in (first, end) if edge & 1]):
        low, high = wholes[0], wholes[-1]
    return low if low == high else f"{low}..{high}", storage, halved


class Flag(Value):
    def __init__(self, number: int, inverted: bool = False) -> None:
        self.number, self.inverted = number, inverted
        super().__init__(f"{'!' * inverted}flag{number}", (f"flag{number}",))


class Special(Value):
    """A special register, such as a thread's position."""

    def __init__(self, number: int) -> None:
        self.number, self.name = number, _SPECIAL_NAMES.get(number)
        text = f"sr_{self.name}" if self.name else f"sr{number}"
        super().__init__(text, (text,))


class Condition(Value):
    """A comparison such as `ult`, or the constant `true` or `false`."""

    def __init__(self, name: str, inverted: bool = False) -> None:
        self.name, self.inverted, self.text = name, inverted, "!" * inverted + name


class Integer(Value):
    def __init__(self, number: int) -> None:
        self.number, self.text = number, str(number) if number < 1024 else hex(number)


class Real(Value):
    def __init__(self, real: float) -> None:
        self.real, self.text = real, str(real)


class Distance(Value):
    """Where a jump or call goes: `.+0x20` is 32 bytes after its own first byte."""

    def __init__(self, number: int) -> None:
        self.number, self.text = number, f".{number:+#x}"


class Option(Value):
    """`sat`, `offset=16` or `elements=xz`."""

    def __init__(self, name: str, setting: int | str = True) -> None:
        self.name, self.setting = name, setting
        if not isinstance(setting, str):
            self.number, setting = setting, Integer(setting).text
        self.text = name if self.setting is True else f"{name}={setting}"


class Waits(Value):
    """The scoreboard slots that must signal first, as in `wait=0+5`. `number` is their mask."""

    def __init__(self, mask: int) -> None:
        self.number, self.text = mask, f"wait={'+'.join(map(str, slots_in(mask)))}"


# The special registers whose values are published.
KNOWN_SPECIALS = (2, 4, 5, 20, 21, 23, 24, 25, 26, 28, 29, 30, 32, 33, 34, *range(36, 43))
# What tools can read.
READABLE = (
    *(f"r{n}{half}" for n in range(GENERAL_REGISTERS) for half in ("", "l", "h")),
    *(f"u{n}{half}" for n in range(2 * GENERAL_REGISTERS) for half in ("", "l", "h")),
    *(Flag(n).text for n in range(FLAGS)),
    *(Special(n).text for n in KNOWN_SPECIALS),
    "exec",
    "state",
)


def slots_in(mask: int) -> list[int]:
    return [slot for slot in range(mask.bit_length()) if mask >> slot & 1]
