"""C's types and values, and their text."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from emu.errors import UsageError, unknown_name
from emu.instrument.inspector import Variable
from emu.instrument.table import inline
from emu.loaders.btf import values
from emu.loaders.btf.network import annotated
from emu.loaders.btf.reader import Btf, check_nesting
from emu.loaders.btf.types import COMPOSITES, ENUMS, Kind

MOST_ELEMENTS_SHOWN = 200
Read = Callable[[int, int], bytes]
_Sort = Literal["integer", "pointer", "array", "struct", "other"]
_SORTS: dict[Kind, _Sort] = {
    **dict.fromkeys((Kind.INT, *ENUMS), "integer"),
    **dict.fromkeys(COMPOSITES, "struct"),
    Kind.PTR: "pointer",
    Kind.ARRAY: "array",
}


class Type(NamedTuple):
    name: str
    size: int
    sort: _Sort = "integer"
    signed: bool = False
    btf: Btf | None = None
    id: int = 0
    made_of: Type | None = None  # the `target` of one that has no BTF

    @classmethod
    def of(cls, typed: tuple[Btf, int] | None, size: int = 0) -> Type:
        """With no type given, a number or else bytes."""
        if typed is None:
            if size in (1, 2, 4, 8):
                return cls(f"u{8 * size}", size)
            return cls(f"u8[{size}]", size, "array", made_of=cls("u8", 1))
        btf, id = typed
        real = btf.resolve(id)
        sort = _SORTS.get(real.kind, "other")
        size = 0 if sort == "other" and real.kind is not Kind.FLOAT else btf.size_of(id)
        return cls(btf.type_name(id), size, sort, real.signed, btf, id)

    @property
    def target(self) -> Type:
        """What it points to, or is an array of."""
        if self.sort not in ("pointer", "array"):
            raise UsageError(f"{self.name} is no pointer or array")
        if self.made_of:
            return self.made_of
        assert self.btf
        return Type.of((self.btf, self.btf.resolve(self.id).target))

    @property
    def pointer(self) -> Type:
        return Type(f"{self.name} *".replace("* *", "**"), 8, "pointer", made_of=self)


INT, LONG, WORD = Type("int", 4, signed=True), Type("long", 8, signed=True), Type("u64", 8)


class Value:
    """One with an `address` reads memory when first looked at, which must be before a move."""

    register: str | None = None  # that holds all of it
    entry: tuple[str, bytes] | None = None  # the map and key that it is the value of
    is_absent = False  # the map has no such entry
    name = ""  # of its variable or field

    def __init__(
        self,
        type: Type,
        read: Read,
        address: int | None = None,
        data: tuple[int | None, ...] | None = None,
    ) -> None:
        self.type, self.address, self._read, self._data = type, address, read, data

    @classmethod
    def of(cls, variable: Variable, read: Read) -> Value:
        type_ = Type.of(variable.type, variable.size)
        data = variable.data if variable.address is None else variable.data or None
        value = cls(type_, read, variable.address, data)
        value.register, value.name = variable.register, variable.name
        return value

    @classmethod
    def number(cls, type: Type, number: int, read: Read) -> Value:
        data = (number % (1 << 8 * type.size)).to_bytes(type.size, "little")
        return cls(type, read, data=tuple(data))

    def load(self) -> tuple[int | None, ...]:
        """Its bytes, with None or nothing for those that were optimised out."""
        if self._data is None:
            assert self.address is not None
            self._data = tuple(self._read(self.address, self.type.size))
        return self._data

    @property
    def is_whole(self) -> bool:
        return len(data := self.load()) >= self.type.size and None not in data

    def __bytes__(self) -> bytes:
        if not self.is_whole:
            why = "has no such entry" if self.is_absent else f"is {self._loss}"
            raise UsageError(f"{self.name or 'the value'} {why}")
        return bytes(byte or 0 for byte in self.load())

    def __int__(self) -> int:
        if self.type.sort == "array" and self.address is not None:
            return self.address
        if self.type.sort not in ("integer", "pointer"):
            raise UsageError(f"{self.type.name} is no integer")
        return int.from_bytes(bytes(self), "little", signed=self.type.signed)

    @property
    def plain(self) -> Any:
        """A struct is a dict, and what was optimised out is None."""
        if self.is_whole and self.type.btf:
            return values.decode(self.type.btf, self.type.id, bytes(self))
        if self.type.sort == "struct" and not self.is_absent:
            return {name: part.plain for name, part in self.parts()}
        if self.type.sort == "array":
            return [part.plain for _, part in self.parts()]
        return int(self) if self.is_whole else None

    def field(self, name: str) -> Value:
        btf = self.type.btf
        if self.type.sort == "pointer":
            return self.element(0).field(name)
        if self.type.sort != "struct" or not btf:
            raise UsageError(f"{self.type.name} has no fields")
        if (member := btf.member(self.type.id, name)) is None:
            raise UsageError(
                unknown_name("field", name, (m.name for m in btf.members(self.type.id)))
            )
        type_, shift, bits = Type.of((btf, member.type_id)), member.bit_offset % 8, member.bit_size
        part = self._part(Type("", (shift + bits + 7) // 8) if bits else type_, member.offset)
        if bits and part.is_whole:
            sign = type_.signed << bits - 1
            number = (int(part) >> shift & (1 << bits) - 1 ^ sign) - sign
            part = Value.number(type_, number, self._read)
        elif bits:
            part = Value(type_, self._read, part.address, ())
        part.name, part.is_absent = name, self.is_absent
        return part

    def element(self, index: int) -> Value:
        target = self.type.target
        if not target.size:
            raise UsageError(f"what {self.type.name} leads to has no size; cast it")
        if self.type.sort == "pointer":
            return Value(target, self._read, int(self) + index * target.size)
        if 0 <= index * target.size < self.type.size:
            return self._part(target, index * target.size)
        if self.address is None:
            raise UsageError(f"{self.type.name} has no element {index}")
        return Value(target, self._read, self.address + index * target.size)

    def parts(self) -> Iterator[tuple[str, Value]]:
        """Its fields or elements."""
        if self.type.sort == "struct" and self.type.btf:
            yield from ((m.name, self.field(m.name)) for m in self.type.btf.members(self.type.id))
        elif self.type.sort == "array" and (stride := self.type.target.size):
            yield from ((f"[{n}]", self.element(n)) for n in range(self.type.size // stride))

    def text(self, format: str = "", depth: int = 0) -> str:
        """As gdb prints it. `format` is one of its letters x, d, u, o, t and c."""
        check_nesting(depth)
        type_ = self.type
        if self.is_absent:
            return "<no entry>"
        if type_.size and all(byte is None for byte in self.load()):
            return f"<{self._loss}>"
        if type_.sort == "struct":
            return (
                "{" + ", ".join(f"{n} = {v.text(format, depth + 1)}" for n, v in self.parts()) + "}"
            )
        if type_.sort == "array" and (format or not self.is_whole or not self._is_one_word()):
            some = zip(range(MOST_ELEMENTS_SHOWN), self.parts(), strict=False)
            more = "..." * (type_.size > MOST_ELEMENTS_SHOWN * type_.target.size)
            return (
                "{" + ", ".join(part.text(format, depth + 1) for _, (_, part) in some) + more + "}"
            )
        if not self.is_whole:
            return f"<{self._loss}>"
        if format and type_.sort != "other":
            return formatted(int(self), type_.size, format)
        if type_.sort == "pointer":
            return f"({type_.name}) " * (not depth) + hex(int(self))
        if type_.sort == "array" and isinstance(self.plain, str):
            return '"' + self.plain.encode("unicode_escape").decode().replace('"', '\\"') + '"'
        return str(shown).lower() if isinstance(shown := self._annotated(), bool) else inline(shown)

    def __str__(self) -> str:
        return self.text()

    @property
    def _loss(self) -> str:
        return "optimized out" if self.address is None else "not set yet"

    def _annotated(self) -> Any:
        btf = self.type.btf
        return annotated(btf, self.type.id, self.plain, self.name) if btf else self.plain

    def _is_one_word(self) -> bool:
        """Text, or an address such as a MAC."""
        is_small = self.type.size <= MOST_ELEMENTS_SHOWN
        return is_small and (isinstance(self.plain, str) or hasattr(self._annotated(), "note"))

    def _part(self, type: Type, offset: int) -> Value:
        address = None if self.address is None else self.address + offset
        data = None if self._data is None else self._data[offset : offset + type.size]
        return Value(type, self._read, address, data)


def formatted(number: int, size: int, format: str) -> str:
    unsigned, sign = number % (1 << 8 * size), 1 << 8 * size - 1
    texts = {"x": hex(unsigned), "d": str((unsigned ^ sign) - sign), "u": str(unsigned)}
    texts |= {"o": f"0{unsigned:o}", "t": f"{unsigned:b}", "c": ascii(chr(unsigned & 255))}
    if format not in texts:
        raise UsageError(unknown_name("format", format, texts))
    return texts[format]
