"""BTF, the type information of eBPF objects and of the kernel.

Types are decoded when asked for, so any method may raise InputError on a damaged table.
"""

import struct
import sys
from array import array
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from emu.errors import InputError
from emu.loaders.btf.types import (
    COMPOSITES,
    COUNT_MASK,
    ENUMS,
    EXTRA_WORDS,
    KIND_MASK,
    MODIFIERS,
    Kind,
    Member,
    Type,
    decode_type,
)
from emu.loaders.elf.reader import MAGIC, Elf
from emu.loaders.elf.strings import StringTable

__all__ = ["Btf", "Kind", "Member", "Type", "read_btf"]

MAX_BTF_NESTING = 64
MAX_BTF_TYPES = 1 << 20  # as in Linux
# Members taken over from anonymous structs, beyond one for each byte of the type table.
MAX_REPEATED_MEMBERS = 1 << 16
_MAX_TYPE_NAME = 4096  # a longer one is cut

BYTE_ORDERS = {b"\x9f\xeb": "<", b"\xeb\x9f": ">"}  # by magic number
_ALIASES = frozenset((*MODIFIERS, Kind.TYPEDEF, Kind.VAR))


def read_btf(data: bytes) -> "Btf":
    """Raw BTF, as in /sys/kernel/btf/vmlinux, or the .BTF section of an ELF file."""
    if not data.startswith(MAGIC):
        return Btf(data)
    section = Elf(data).section_named(".BTF")
    if section is None:
        raise InputError("the ELF file has no .BTF section; compile it with -g")
    return Btf(bytes(section.data))


def check_nesting(depth: int) -> None:
    if depth > MAX_BTF_NESTING:
        raise InputError(f"BTF types form a cycle or nest more than {MAX_BTF_NESTING} deep")


def _declared_sizes(data: bytes, order: str, header: int) -> Iterator[tuple[int, tuple[int, int]]]:
    """A longer header points at a table with each kind's extra bytes, so that it can be skipped."""
    if 32 <= header <= len(data):
        start, size = struct.unpack_from(order + "2I", data, 24)
        table = data[header + start :][: min(size, 4 * (KIND_MASK + 1))]
        for kind in range(1, len(table) // 4):
            yield kind, (table[4 * kind] // 4, table[4 * kind + 1] // 4)


class Btf:
    """A table of types. `btf[id]` is one of them, and 0 is void."""

    def __init__(self, data: bytes) -> None:
        order = BYTE_ORDERS.get(data[:2])
        if order is None or len(data) < 24:
            raise InputError("not BTF: expected an ELF file with a .BTF section, or raw BTF")
        version, header, types_at, types_size, strings_at, strings_size = struct.unpack_from(
            order + "2xBx5I", data
        )
        if version != 1:
            raise InputError(f"BTF version {version} is not supported")
        types = memoryview(data)[header + types_at :][:types_size]
        strings = data[header + strings_at : header + strings_at + strings_size]
        if len(types) != types_size or len(strings) != strings_size or types_size % 4:
            raise InputError("the BTF is cut short")
        if not strings.startswith(b"\0"):
            raise InputError("this is split BTF, as of a kernel module; give the kernel's own")
        self.little_endian = order == "<"
        self.strings: Mapping[int, str] = StringTable(strings, "BTF")
        self._extra_words = {**dict(_declared_sizes(data, order, header)), **EXTRA_WORDS}
        self._words = array("I")
        self._words.frombytes(types)
        if self.little_endian != (sys.byteorder == "little"):
            self._words.byteswap()
        self._types = {0: Type(0, Kind.VOID)}
        self._members: dict[int, Sequence[Member]] = {}
        self._members_by_name: dict[int, dict[str, Member]] = {}
        self._member_allowance = MAX_REPEATED_MEMBERS + 4 * len(self._words)
        self._declarations: dict[int, tuple[str, str]] = {}

    def __len__(self) -> int:
        """The number of types, with void."""
        return len(self._starts) - 1

    def __getitem__(self, type_id: int) -> Type:
        if type_id not in self._types:
            if not 0 < type_id < len(self):
                raise InputError(f"BTF type {type_id} does not exist")
            record = self._words[self._starts[type_id] : self._starts[type_id + 1]]
            self._types[type_id] = decode_type(type_id, record, self.strings)
        return self._types[type_id]

    def __iter__(self) -> Iterator[Type]:
        return map(self.__getitem__, range(len(self)))

    def of_kind(self, *kinds: Kind) -> Iterator[Type]:
        for type_id, start in enumerate(self._starts[1:-1], 1):
            if self._words[start + 1] >> 24 & KIND_MASK in kinds:
                yield self[type_id]

    @cached_property
    def ids_by_name(self) -> Mapping[str, Sequence[int]]:
        found: dict[str, list[int]] = {}
        words, strings = self._words, self.strings
        for type_id, start in enumerate(self._starts[1:-1], 1):
            if words[start]:
                found.setdefault(strings[words[start]], []).append(type_id)
        return found

    def find(self, name: str, *kinds: Kind) -> Type | None:
        """The first type called `name` that is of one of `kinds`, or of any kind."""
        named = (self[type_id] for type_id in self.ids_by_name.get(name, ()))
        return next((each for each in named if not kinds or each.kind in kinds), None)

    def aliases(self, type_id: int) -> list[Type]:
        """The type, then what each typedef, modifier or variable stands for in turn."""
        chain = [self[type_id]]
        while chain[-1].kind in _ALIASES:
            check_nesting(len(chain))
            chain.append(self[chain[-1].target])
        return chain

    def resolve(self, type_id: int) -> Type:
        """The type without its typedefs and modifiers."""
        return self.aliases(type_id)[-1]

    def pointee(self, type_id: int) -> Type | None:
        """What a pointer points to, resolved; None if the type is not a pointer."""
        pointer = self.resolve(type_id)
        return self.resolve(pointer.target) if pointer.kind is Kind.PTR else None

    def size_of(self, type_id: int) -> int:
        """In bytes. Void, functions and structs that are only declared have size 0."""
        count, depth, found = 1, 0, self.resolve(type_id)
        while found.kind is Kind.ARRAY:
            check_nesting(depth := depth + 1)
            count, found = count * found.length, self.resolve(found.target)
        return count * (self.pointer_size if found.kind is Kind.PTR else found.size)

    @cached_property
    def pointer_size(self) -> int:
        """BTF does not store it; it is taken to be that of a long."""
        longs = ("long", "long int", "unsigned long", "long unsigned int")
        sizes = (each.size for each in self.of_kind(Kind.INT) if each.name in longs)
        return 4 if next(sizes, 8) == 4 else 8

    def members(self, type_id: int) -> Sequence[Member]:
        """The named fields of a struct or union, with those of its anonymous members in place."""
        return self._flatten(self.resolve(type_id), 0)

    def member(self, type_id: int, name: str) -> Member | None:
        if type_id not in self._members_by_name:
            self._members_by_name[type_id] = {m.name: m for m in reversed(self.members(type_id))}
        return self._members_by_name[type_id].get(name)

    def normalise(self, member: Member) -> Member:
        """Older BTF keeps a bitfield's width in its integer type; move it to the member."""
        of = self.resolve(member.type_id)
        if member.bit_size or of.kind is not Kind.INT or of.bit_size == of.size * 8:
            return member
        return member._replace(bit_offset=member.bit_offset + of.bit_offset, bit_size=of.bit_size)

    def parameters(self, type_id: int) -> Sequence[Member]:
        """Those of a FUNC, a prototype or a pointer to one, without a closing `...`."""
        return [each for each in self._prototype(type_id).members if each.type_id]

    def return_type(self, type_id: int) -> int:
        return self._prototype(type_id).target

    def type_name(self, type_id: int) -> str:
        """As C spells it in a cast: `const struct iphdr *`, `char[16]`, `int (*)(void *)`."""
        return "".join(self._declaration(type_id, 0)).rstrip()

    @cached_property
    def _starts(self) -> list[int]:
        """Where each type's record starts among the words, and where the last one ends."""
        words, starts, at, end = self._words, [0], 0, len(self._words)
        while at + 3 <= end and len(starts) <= MAX_BTF_TYPES:
            starts.append(at)
            info = words[at + 1]
            extra = self._extra_words.get(info >> 24 & KIND_MASK)
            if extra is None:
                raise InputError(
                    f"BTF type {len(starts) - 1} is of unknown kind {info >> 24 & KIND_MASK}"
                )
            at += 3 + extra[0] + extra[1] * (info & COUNT_MASK)
        if at + 3 <= end:
            raise InputError(f"the BTF has more than the limit of {MAX_BTF_TYPES:,} types")
        if at != end:
            raise InputError("the BTF ends in the middle of a type")
        return [*starts, end]

    def _flatten(self, composite: Type, depth: int) -> Sequence[Member]:
        if composite.kind not in COMPOSITES:
            return ()
        if composite.id not in self._members:
            check_nesting(depth)
            found: list[Member] = []
            for member in composite.members:
                if member.name:
                    found.append(self.normalise(member))
                    continue
                inherited = self._flatten(self.resolve(member.type_id), depth + 1)
                self._member_allowance -= len(inherited)
                if self._member_allowance < 0:
                    raise InputError(
                        f"anonymous BTF structs repeat over {MAX_REPEATED_MEMBERS:,} members"
                    )
                for inner in inherited:
                    found.append(inner._replace(bit_offset=member.bit_offset + inner.bit_offset))
            self._members[composite.id] = tuple(found)
        return self._members[composite.id]

    def _prototype(self, type_id: int) -> Type:
        found = self.resolve(type_id)
        if found.kind in (Kind.FUNC, Kind.PTR):
            found = self.resolve(found.target)
        if found.kind is not Kind.FUNC_PROTO:
            raise InputError(f"BTF type {type_id} is not a function")
        return found

    def _declaration(self, type_id: int, depth: int) -> tuple[str, str]:
        """What C writes before a variable's name, and what after."""
        if type_id not in self._declarations:
            check_nesting(depth)
            before, after = self._spell(self[type_id], depth + 1)
            self._declarations[type_id] = before[:_MAX_TYPE_NAME], after[:_MAX_TYPE_NAME]
        return self._declarations[type_id]

    def _spell(self, of: Type, depth: int) -> tuple[str, str]:
        kind = of.kind
        if kind in (*COMPOSITES, *ENUMS, Kind.FWD):
            is_union = kind is Kind.UNION or of.is_union
            keyword = "enum" if kind in ENUMS else "union" if is_union else "struct"
            return f"{keyword} {of.name or '{...}'}", ""
        if kind in (Kind.VOID, Kind.INT, Kind.FLOAT, Kind.TYPEDEF, Kind.DATASEC):
            return of.name or "void", ""
        before, after = self._declaration(of.target, depth)
        spaced = before if before.endswith("*") else before + " "
        if kind is Kind.PTR:
            return (
                (spaced + "(*", ")" + after) if after[:1] in ("[", "(") else (spaced + "*", after)
            )
        if kind is Kind.ARRAY:
            return before, f"[{of.length or ''}]{after}"
        if kind is Kind.FUNC_PROTO:
            names = (
                "".join(self._declaration(each.type_id, depth)) if each.type_id else "..."
                for each in of.members
            )
            return spaced.rstrip(), f"({', '.join(names) or 'void'}){after}"
        if kind in (Kind.CONST, Kind.VOLATILE, Kind.RESTRICT):
            word = kind.name.lower()
            return before + word if before.endswith("*") else f"{word} {before}", after
        return before, after
