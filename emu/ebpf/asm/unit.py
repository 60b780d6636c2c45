"""Reads one assembly file into sections and symbols, with the names in it not yet resolved."""

import inspect
import re
import struct
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from emu.ebpf.asm import forms
from emu.ebpf.asm.forms import Parsed
from emu.ebpf.asm.text import (
    STRING,
    Place,
    Statement,
    Value,
    lines,
    parse_string,
    parse_value,
    statements,
)
from emu.ebpf.isa.decoder import decode
from emu.ebpf.isa.table import SLOT, WIDE_LOAD
from emu.errors import unknown_name

MAX_ASSEMBLED_BYTES = 64 << 20
MAX_SECTIONS = 10_000

_INTEGERS = {
    ".byte": 1,
    **dict.fromkeys((".short", ".hword", ".2byte"), 2),
    **dict.fromkeys((".long", ".int", ".word", ".4byte"), 4),
    **dict.fromkeys((".quad", ".dword", ".8byte"), 8),
}
_WITHOUT_EFFECT = (
    *(".file", ".loc", ".ident", ".addrsig", ".addrsig_sym"),
    *(".local", ".hidden", ".protected", ".extern"),
)
_DATA_SECTIONS = (".data", ".bss", ".rodata", ".maps", "maps", "license", "version", ".BTF")
# `|(?!)` for Python before 3.11.5, whose possessive repeats keep a failed round's text.
_ARGUMENT = re.compile(rf'(?:^|,)\s*((?:{STRING}|[^,"]|(?!))*+)')
_ASSIGNMENT = re.compile(r"[rw]\d+\s*\S{0,3}=|\*\s*\(|if\s+[rw]\d", re.IGNORECASE)
_JUMP_TO_NEXT = b"\x05" + bytes(7)


class Argument(NamedTuple):
    text: str
    place: Place


class Fixup(NamedTuple):
    """An instruction, or an integer of `size` bytes, that names a symbol."""

    offset: int
    size: int
    value: Value
    place: Place
    instruction: Parsed | None = None


class Section:
    def __init__(self, name: str, flags: str) -> None:
        self.name, self.flags, self.is_code = name, flags, "x" in flags
        self.data = bytearray()
        self.fixups: list[Fixup] = []


class Symbol:
    def __init__(self, name: str) -> None:
        self.name, self.offset = name, 0
        self.is_temporary = name.startswith(".L")  # an object does not list it
        self.section: Section | None = None  # None until it is defined
        self.binding, self.type = "local", ""
        self.size: tuple[Value, Place] | None = None


class Unit:
    def __init__(self, text: str, name: str) -> None:
        self.big_endian = False
        self.sections = {".text": Section(".text", "ax")}
        self.symbols: dict[str, Symbol] = {}
        self.constants: dict[str, int] = {}
        self._section: Section | None = self.sections[".text"]  # None within debugging data
        self._room = MAX_ASSEMBLED_BYTES
        self._numbered: dict[str, int] = {}  # how often each label such as `1:` has been defined
        self._encoded: dict[str, bytes] = {}
        self._directives: dict[str, Callable[..., None]] = {
            **{word: partial(self._integers, size) for word, size in _INTEGERS.items()},
            **{word: partial(self._switch, word) for word in (".text", ".data", ".bss")},
            **dict.fromkeys((".globl", ".global"), partial(self._bind, "global")),
            **dict.fromkeys((".zero", ".space", ".skip"), self._fill),
            **dict.fromkeys((".set", ".equ"), self._constant),
            **dict.fromkeys((".asciz", ".string"), partial(self._strings, b"\0")),
            **dict.fromkeys((".align", ".balign"), partial(self._align, False)),
            ".p2align": partial(self._align, True),
            ".ascii": partial(self._strings, b""),
            ".weak": partial(self._bind, "weak"),
            ".section": self._named_section,
            ".type": self._type,
            ".size": self._size,
            ".comm": self._common,
            ".endian": self._endian,
        }
        for line in lines(text, name):
            for statement in statements(line):
                if statement.separator and _is_comment(statement):
                    break
                self._take(statement)

    def symbol(self, name: str) -> Symbol:
        return self.symbols.get(name) or self.symbols.setdefault(name, Symbol(name))

    def in_order(self, instruction: bytes) -> bytes:
        if not self.big_endian:
            return instruction
        return b"".join(
            struct.pack(">BBhi", opcode, registers >> 4 | registers << 4 & 0xFF, offset, imm)
            for opcode, registers, offset, imm in struct.iter_unpack("<BBhi", instruction)
        )

    def integer(self, number: int, size: int, place: Place) -> bytes:
        if not -(1 << 8 * size - 1) <= number < 1 << 8 * size:
            raise place.error(f"{number} does not fit in {8 * size} bits")
        return (number % (1 << 8 * size)).to_bytes(size, "big" if self.big_endian else "little")

    def _take(self, statement: Statement) -> None:
        if statement.is_label:
            self._define(statement.text, statement.place)
        elif statement.text.startswith("."):
            self._directive(statement)
        else:
            self._instruction(statement)

    def _instruction(self, statement: Statement) -> None:
        place, text, dumped = statement.place, statement.text, statement.dumped
        if self._section is None or not self._section.is_code:
            raise place.error('an instruction in a data section; give the section the flags "ax"')
        if dumped and text == "<unknown>":
            return self._emit(dumped, place)
        if text not in self._encoded:
            parsed = forms.parse(text, place)
            if parsed.pending:
                size = 2 * SLOT if parsed.form.opcode == WIDE_LOAD else SLOT
                return self._defer(size, parsed.value, place, parsed)
            self._encoded[text] = parsed.encode(place)
        code = self._encoded[text]
        # A dump's text does not tell a local call from a helper, but its bytes do.
        if dumped and decode(dumped).text == decode(code).text:
            code = dumped
        return self._emit(self.in_order(code), place)

    def _directive(self, statement: Statement) -> None:
        place, word = statement.place, statement.text.split(None, 1)[0].lower()
        switches = word in (".section", ".text", ".data", ".bss")
        if word in _WITHOUT_EFFECT or word.startswith(".cfi_") or not (self._section or switches):
            return
        if word not in self._directives:
            raise place.error(unknown_name("directive", word[:40], self._directives))
        arguments = list(_arguments(statement.text[len(word) :], place.at(len(word))))
        handler = self._directives[word]
        if word not in _INTEGERS and not _accepts(handler, len(arguments)):
            raise place.error(f"{word} cannot have {len(arguments)} arguments")
        handler(*arguments)

    def _emit(self, data: bytes, place: Place) -> None:
        assert self._section
        self._room -= len(data)
        if self._room < 0:
            raise place.error(f"the output is past the limit of {MAX_ASSEMBLED_BYTES >> 20} MiB")
        self._section.data += data

    def _defer(self, size: int, value: Value, place: Place, parsed: Parsed | None = None) -> None:
        assert self._section
        if value.symbol[0].isdigit():
            label, ahead = value.symbol[:-1], value.symbol[-1] == "f"
            value = value._replace(symbol=f".L{label}:{self._numbered.get(label, 0) + ahead}")
        self._section.fixups.append(Fixup(len(self._section.data), size, value, place, parsed))
        self._emit(bytes(size), place)

    def _define(self, name: str, place: Place) -> None:
        if self._section is None:
            return
        if name.isdigit():
            self._numbered[name] = self._numbered.get(name, 0) + 1
            name = f".L{name}:{self._numbered[name]}"
        symbol = self.symbol(name)
        if symbol.section or name in self.constants:
            raise place.error(f"{name!r} is already defined")
        symbol.section, symbol.offset = self._section, len(self._section.data)

    def _number(self, argument: Argument, least: int = 0, most: int = MAX_ASSEMBLED_BYTES) -> int:
        value = parse_value(*argument)
        if value.base or (value.symbol and value.symbol not in self.constants):
            raise argument.place.error("expected a number")
        number = value.number + self.constants.get(value.symbol, 0)
        if not least <= number <= most:
            raise argument.place.error(f"{number} is not between {least} and {most}")
        return number

    def _switch(self, name: str, /) -> None:
        flags = "ax" if name == ".text" else "aw"
        self._section = self.sections.setdefault(name, Section(name, flags))

    def _named_section(self, name: Argument, *attributes: Argument) -> None:
        text = name.text.strip('"')
        usual = "a" if text.startswith((".rodata", ".BTF")) else "aw"
        flags = attributes[0].text.strip('"') if attributes else None
        if flags is None:
            flags = usual if text.startswith(_DATA_SECTIONS) else "ax"
        if len(self.sections) >= MAX_SECTIONS:
            raise name.place.error(f"past the limit of {MAX_SECTIONS:,} sections")
        is_debugging = text.startswith(".debug")
        self._section = (
            None if is_debugging else self.sections.setdefault(text, Section(text, flags))
        )

    def _integers(self, size: int, /, *arguments: Argument) -> None:
        for text, place in arguments:
            value = parse_value(text, place)
            if value.symbol:
                self._defer(size, value, place)
            else:
                self._emit(self.integer(value.number, size, place), place)

    def _strings(self, ending: bytes, /, *arguments: Argument) -> None:
        for text, place in arguments:
            self._emit(parse_string(text, place) + ending, place)

    def _fill(self, count: Argument, byte: Argument | None = None) -> None:
        filler = self._number(byte, -128, 255) % 256 if byte else 0
        self._emit(bytes([filler]) * self._number(count), count.place)

    def _align(self, is_power: bool, /, amount: Argument, *_: Argument) -> None:
        assert self._section
        unit = 1 << self._number(amount, 0, 16) if is_power else self._number(amount, 1, 1 << 16)
        slots, rest = divmod(-len(self._section.data) % unit, SLOT)
        filler = _JUMP_TO_NEXT if self._section.is_code else bytes(SLOT)
        self._emit(bytes(rest) + filler * slots, amount.place)

    def _bind(self, binding: str, /, *names: Argument) -> None:
        for name in names:
            self.symbol(name.text).binding = binding

    def _type(self, name: Argument, kind: Argument) -> None:
        self.symbol(name.text).type = kind.text.lstrip("@%")

    def _size(self, name: Argument, size: Argument) -> None:
        self.symbol(name.text).size = parse_value(*size), size.place

    def _common(self, name: Argument, size: Argument, alignment: Argument | None = None) -> None:
        current = self._section
        self._switch(".bss")
        if alignment:
            self._align(False, alignment)
        self._define(*name)
        self._size(name, size)
        self._fill(size)
        self._section = current

    def _constant(self, name: Argument, value: Argument) -> None:
        if name.text in self.constants or self.symbol(name.text).section:
            raise name.place.error(f"{name.text!r} is already defined")
        self.constants[name.text] = self._number(value, -(1 << 63), (1 << 64) - 1)

    def _endian(self, order: Argument) -> None:
        if order.text.lower() not in ("big", "little") or self._room < MAX_ASSEMBLED_BYTES:
            raise order.place.error(".endian takes `big` or `little`, and comes before any code")
        self.big_endian = order.text.lower() == "big"


def _is_comment(statement: Statement) -> bool:
    """To LLVM a `;` separates statements; in listings it starts a comment."""
    is_instruction = forms.is_instruction(statement.text)
    if not statement.separator.isspace():
        return not (is_instruction or _ASSIGNMENT.match(statement.text))
    if is_instruction:
        raise statement.place.error(
            "this could be a comment or an instruction; start a comment with #, "
            "or drop the space before the ;"
        )
    return True


def _arguments(text: str, place: Place) -> Iterator[Argument]:
    if text.strip():
        for found in _ARGUMENT.finditer(text):
            yield Argument(found[1].rstrip(), place.at(found.start(1)))


def _accepts(handler: Callable[..., None], count: int) -> bool:
    try:
        inspect.signature(handler).bind(*range(count))
    except TypeError:
        return False
    return True
