"""Users' values in kernel memory. What is given for a pointer is placed, and pointed at."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from emu.ebpf.model.memory import PAGE, SLACK, KernelMemory, Side
from emu.ebpf.model.recycling import Recycler
from emu.ebpf.model.types import Typed, Types, nested, steps_of
from emu.ebpf.runtime import errno
from emu.ebpf.runtime.memory import Memory
from emu.ebpf.runtime.values import integer_bytes, parse_integer
from emu.errors import InputError, UsageError, naming
from emu.loaders.btf import values as btf_values
from emu.loaders.btf.reader import MAX_BTF_NESTING
from emu.loaders.btf.types import COMPOSITES, Kind

CURRENT_TASK = "@task"
_PATH_DENTRY = 8  # the offset of the second of `struct path`'s two pointers

_DENTRY_FIELDS = ("d_name.name", "d_parent")
_ADDRESS_TYPES = ("unsigned long", "long unsigned int")  # the kernel keeps addresses in these too
_NUMBER = re.compile(r"[-+]?(0x[0-9a-f_]+|0b[01_]+|0o[0-7_]+|[0-9][0-9_]*)|true|false", re.I)
_ERRORS = {f"-{name}": -number for number, name in errno.NAMES.items()}
# Programs cast a pointer to one of these to the larger struct that starts with it.
_HEADS = ("sock", "sock_common", "inet_sock", "inet_connection_sock")


class Origin(NamedTuple):
    """Which field a value is for, and where what it points at goes."""

    path: str
    side: Side = Side.EITHER
    reuse: bool = False  # whether an equal value for this field gets the same address again
    depth: int = 0

    def into(self, step: object) -> Origin:
        if self.depth >= MAX_BTF_NESTING:
            raise InputError(f"{self.path:.60}: values nest more than {MAX_BTF_NESTING} deep")
        joined = f"{self.path}[{step}]" if str(step).isdigit() else f"{self.path}.{step}"
        return self._replace(path=joined.lstrip("."), depth=self.depth + 1)


def number_in(value: object) -> int | None:
    """Text from a command line is a number if it reads as one, or is an error such as -ENOENT."""
    if not isinstance(value, str):
        return value if isinstance(value, int) else 0 if value is None else None
    text = value.strip()
    return parse_integer(text, "a value") if _NUMBER.fullmatch(text) else _ERRORS.get(text.upper())


def text_bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


class TaskTable(Protocol):
    """Tasks hold values, and a value may be a task."""

    def address_of(self, fields: Mapping[str, Any] | None, origin: Origin) -> int:
        """Of a new task with these fields, or with None of the current one."""

    def update_at(self, address: int, fields: Mapping[str, Any], origin: Origin) -> bool:
        """False if no task is there."""


class Values:
    def __init__(
        self, memory: Memory, kernel: KernelMemory, types: Types, tasks: TaskTable
    ) -> None:
        self._memory, self._kernel, self._types, self._tasks = memory, kernel, types, tasks
        self._recycler = Recycler(kernel)
        self._placed_tasks: dict[tuple[str, str], int] = {}
        self.type_at: dict[int, Typed] = {}
        self._path_of_dentry: dict[int, str] = {}

    def make_room(self) -> None:
        """For a new context's objects."""
        for address in self._recycler.collect():
            self.type_at.pop(address, None)
            self._path_of_dentry.pop(address, None)

    def word(self, of: Typed | None, value: object, origin: Origin, old: int = 0) -> int:
        """For a pointer or a register. Fields for a struct that `old` points at update that."""
        kind = of.resolved.kind if of else None
        target = of.target if of and kind is Kind.PTR else None
        number = number_in(value)
        if target and target.name == "char" and isinstance(value, str):
            number = number if re.fullmatch("0|0x.*", value) else None
        if number is not None:
            return int.from_bytes(integer_bytes(number, 8, origin.path), "little")
        if value == CURRENT_TASK:
            return self._tasks.address_of(None, origin)
        if of and not target and of.name not in _ADDRESS_TYPES:
            with naming(origin.path):
                return int.from_bytes(btf_values.encode(of.btf, of.id, value)[:8], "little")
        if isinstance(value, Mapping) and old in self.type_at and not self._cast(target, value):
            self.update(old, self.type_at[old], value, origin)
            return old
        return self.place(target, value, origin)

    def place(self, of: Typed | None, value: object, origin: Origin) -> int:
        """The address of a new object that holds `value`."""
        while isinstance(value, Mapping) and (cast := self._cast(of, value)):
            (value,) = nested(value).values()
            origin = origin._replace(depth=origin.into("").depth)
            of = cast
        name = of.name if of else ""
        if isinstance(value, str) and name == "dentry":
            return self._dentry(value, origin)
        if isinstance(value, bytes | bytearray):
            return self._place_bytes(of, bytes(value), origin)
        is_text = not of or (of.size <= 1 and of.resolved.kind is not Kind.FWD)
        if isinstance(value, str) and is_text:
            return self._place_bytes(None, text_bytes(value), origin)
        if isinstance(value, list | tuple) and not (of and of.resolved.kind is Kind.ARRAY):
            return self._place_list(of, value, origin)
        if isinstance(value, Mapping) and name == "task_struct":
            return self._place_task(value, origin)
        if value == {} and not (of and of.size):
            return self._allocate(PAGE, Side.KERNEL, origin, value)
        if not of or not of.size:
            raise UsageError(
                f"{origin.path}: the BTF does not say what this points at; name the type, as in "
                '{"struct file": {"f_flags": 2}}, or give the kernel\'s BTF with --btf'
            )
        side = Side.USER if origin.side is Side.USER else Side.KERNEL
        address = self._allocate(self._room_for(of), side, origin, (of.id, value))
        self.type_at[address] = of
        self.update(address, of, value, origin)
        return address

    def update(self, address: int, of: Typed, value: object, origin: Origin) -> None:
        if not (isinstance(value, Mapping) and self._tasks.update_at(address, value, origin)):
            self.store(self._memory.rest(address)[: self._room_for(of) + SLACK], of, value, origin)

    def store(self, out: memoryview, of: Typed, value: object, origin: Origin) -> None:
        """Write at the start of `out`. Fields that `value` leaves out stay as they are."""
        kind = of.resolved.kind
        if isinstance(value, str) and of.name == "file":
            value = {"f_path": value}
        elif isinstance(value, str) and of.name == "qstr":
            value = {"name": text_bytes(value), "len": len(text_bytes(value))}
        elif isinstance(value, str) and of.name == "path":
            value = bytes(_PATH_DENTRY) + self._dentry(value, origin).to_bytes(8, "little")
        elif isinstance(value, list | tuple) and kind is Kind.ARRAY:
            value = dict(enumerate(value))
        if isinstance(value, Mapping) and kind in (*COMPOSITES, Kind.ARRAY):
            for step, part in nested(value).items():
                self._store_part(out, of, step, part, origin)
        elif of.size == 8 and (kind is Kind.PTR or of.name in _ADDRESS_TYPES):
            address = self.word(of, value, origin, int.from_bytes(out[:8], "little"))
            _put(out, address.to_bytes(8, "little"), origin)
        else:
            value = _ERRORS.get(value, value) if kind is Kind.INT and type(value) is str else value
            with naming(origin.path):
                data = btf_values.encode(of.btf, of.id, value)
            _put(out, data, origin)

    def fetch(self, data: memoryview, of: Typed, path: str = "") -> Any:
        """The value at the start of `data`, or its field at a path, which may follow pointers."""
        for step in steps_of(path) if path else ():
            if of.resolved.kind is Kind.PTR:
                data, of = self._memory.rest(int.from_bytes(data[:8], "little")), of.target
            place = self._types.place(of, step)
            if place.is_bitfield:
                return self.fetch(data, place.owner)[step]
            data, of = data[place.offset :], place.type
        return btf_values.decode(of.btf, of.id, bytes(data[: of.size]), exact=False)

    def path_at(self, address: int) -> bytes | None:
        """The text of a `struct path`; None if it has no dentry. There are no mounts."""
        kernel, names = self._kernel, list[bytes]()
        dentry = kernel.load(address + _PATH_DENTRY, 8)
        while dentry not in self._path_of_dentry and len(names) < PAGE // 2:
            of = self.type_at.get(dentry)
            if of is None or not self._types.has_path(of, "d_name.name"):
                break
            name, parent = (self.fetch(self._memory.rest(dentry), of, p) for p in _DENTRY_FIELDS)
            names.append((kernel.read_string(name, 255, user=None) or b"").strip(b"/"))
            dentry = 0 if parent == dentry else parent
        if not names and dentry not in self._path_of_dentry:
            return None
        start = text_bytes(self._path_of_dentry.get(dentry, "")).strip(b"/")
        return b"/" + b"/".join(filter(None, (start, *reversed(names))))

    def _store_part(
        self, out: memoryview, of: Typed, step: str, value: object, origin: Origin
    ) -> None:
        with naming(origin.path or of.btf.type_name(of.id)):
            place = self._types.place(of, step)
            if place.is_bitfield:
                base = bytes(out[: place.owner.size])
                data = btf_values.encode(of.btf, place.owner.id, {step: value}, base=base)
                return _put(out, data, origin)
        self.store(out[place.offset :], place.type, value, origin.into(step))

    def _cast(self, of: Typed | None, value: Mapping[Any, Any]) -> Typed | None:
        """The type that a dict's one key names. To override a known type it must say `struct`."""
        names = list(nested(value))
        if len(names) != 1:
            return None
        if " " in names[0]:
            return self._types.named(names[0])
        if not (of and of.size):
            return self._types.find(names[0])
        return of if names[0] == of.name and not of.btf.member(of.id, of.name) else None

    def _place_bytes(self, of: Typed | None, data: bytes, origin: Origin) -> int:
        size = max(len(data), self._room_for(of) if of else 0)
        address = self._allocate(size, origin.side, origin, data)
        self._memory.write(address, data)
        return address

    def _place_list(self, of: Typed | None, values: Sequence[Any], origin: Origin) -> int:
        """An array with zeros behind it, so a list of strings is an `argv`."""
        of = of if of and of.size else None
        stride = of.size if of else 8
        address = self._allocate(stride * len(values), origin.side, origin, values)
        for index, value in enumerate(values):
            out, inner = self._memory.view(address + index * stride, stride), origin.into(index)
            if of and of.resolved.kind is not Kind.PTR:
                self.store(out, of, value, inner)
            else:
                value = text_bytes(value) if isinstance(value, str) else value
                _put(out, self.word(of, value, inner).to_bytes(8, "little"), inner)
        return address

    def _place_task(self, fields: Mapping[str, Any], origin: Origin) -> int:
        key = origin.path, repr(fields)
        if not origin.reuse:
            return self._tasks.address_of(fields, origin)
        if key not in self._placed_tasks:
            self._placed_tasks[key] = self._tasks.address_of(fields, origin)
        return self._placed_tasks[key]

    def _dentry(self, path: str, origin: Origin) -> int:
        """The last of a chain from the root, with the fields that the BTF has."""
        names, types = [name for name in path.split("/") if name], self._types
        if len(text_bytes(path)) >= PAGE:
            raise InputError(f"{origin.path}: a path has fewer than {PAGE} bytes")
        of, parent, so_far = types.find("struct dentry"), 0, ""
        for name in ("/", *names):
            so_far = f"{so_far.rstrip('/')}/{name}" if parent else name
            size, lasts = of.size if of else PAGE, not origin.reuse
            address, is_new = self._recycler.obtain(so_far, size, Side.KERNEL, lasts=lasts)
            if is_new:
                self._path_of_dentry[address] = so_far
                fields = {"d_name": name, "d_parent": parent or address}
                if of:
                    known = {key: part for key, part in fields.items() if types.has_path(of, key)}
                    self.type_at[address] = of
                    self.update(address, of, known, Origin(so_far, reuse=True))
            parent = address
        return parent

    def _room_for(self, of: Typed) -> int:
        return max(self._types.room_for(of), PAGE if of.name in _HEADS else 0)

    def _allocate(self, size: int, side: Side, origin: Origin, value: object) -> int:
        if not origin.reuse:
            return self._kernel.allocate(size, side)
        address, _ = self._recycler.obtain((origin.path, side, size, repr(value)), size, side)
        self._memory.write(address, bytes(size + SLACK))
        return address


def _put(out: memoryview, data: bytes, origin: Origin) -> None:
    if len(data) > len(out):
        raise InputError(f"{origin.path}: there is no room for {len(data)} bytes")
    out[: len(data)] = data
