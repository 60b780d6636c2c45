"""Finding the guest that a file belongs to."""

import os
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, cast

from emu.errors import InputError, UsageError, unknown_name
from emu.files import StrPath, read_bytes
from emu.instrument.guest import Frontend, Program
from emu.instrument.options import Option

if TYPE_CHECKING:
    from emu.instrument.tracefile.reader import SavedProgram

# Each guest's package, and the names that `--isa` has for it.
GUESTS = {
    "ebpf": ("ebpf", "bpf"),
    "native": ("x86-64", "aarch64"),
    "agx": (
        *("agx", "apple9", "apple10"),
        *("m1", "m2", "m3", "m4", "m5", "a17pro", "a18", "a18pro", "a19", "a19pro"),
    ),
}
ISA_NAMES = [name for names in GUESTS.values() for name in names]


def load(source: StrPath | bytes, isa: str | None = None, name: str | None = None) -> Program:
    """Load a file, or bytes. `isa` is needed for a raw stream alone."""
    if isinstance(source, bytes | bytearray | memoryview):
        data, name = bytes(source), name or "<bytes>"
    else:
        data, name = read_bytes(source), name or os.fspath(source)
    if not data:
        raise InputError(f"{name}: is empty")
    if isa is not None:
        isa = canonical_isa(isa)
        return frontend_for(isa).load(data, name, isa)
    for package in GUESTS:
        if (frontend := _frontend(package)).recognises(data, name):
            return frontend.load(data, name, None)
    raise InputError(
        f"{name}: not an eBPF object, a Linux program or a Metal archive; "
        "for a raw stream, give --isa ebpf or --isa agx"
    )


def load_together(sources: Sequence[StrPath | bytes | Program], isa: str | None = None) -> Program:
    if not sources:
        raise UsageError("there is no file to load")
    first, *others = (each if isinstance(each, Program) else load(each, isa) for each in sources)
    return first.joined([*first.others, *others]) if others else first


def load_kernel(name: str) -> Program:
    """The guest that answers a command's bpf() calls."""
    return cast(Program, import_module("emu.ebpf.frontend").serving(name))


def load_saved(saved: "SavedProgram") -> Program:
    """The program in a trace, whichever release wrote it."""
    if saved.revision == 0 and saved.isa in ("apple9", "apple9-mesa", "apple10"):
        upgrade = import_module("emu.agx.old_traces").load
        return cast(Program, upgrade(saved.data, saved.name, saved.isa))
    files = ((saved.name, saved.data), *saved.others)
    program = load_together([load(data, saved.isa, name) for name, data in files])
    program.revision = saved.revision
    return program


def canonical_isa(isa: str) -> str:
    """The name in `GUESTS` for an ISA as someone typed it: `A18 Pro`, `x86_64`."""
    for name in ISA_NAMES:
        if _letters(name) == _letters(isa):
            return name
    raise UsageError(unknown_name("ISA", isa, ISA_NAMES))


def frontend_for(isa: str) -> Frontend:
    isa = canonical_isa(isa)
    return _frontend(next(package for package, names in GUESTS.items() if isa in names))


def declared_options() -> list[Option]:
    """Those of every guest, each once. They come from small modules, to keep start-up short."""
    modules = (import_module(f"emu.{package}.options") for package in GUESTS)
    return list(dict.fromkeys(option for module in modules for option in module.OPTIONS))


def _frontend(package: str) -> Frontend:
    return cast(Frontend, import_module(f"emu.{package}.frontend"))


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
