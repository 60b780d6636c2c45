"""Finding a program's debugging information: in the file itself, or in one of its own."""

import os
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from emu.errors import InputError
from emu.loaders.elf.reader import Elf

SYSTEM_FOLDER = "/usr/lib/debug"
_BUILD_ID_AT = 16  # past the note's header and its owner's name


def debug_file(file: Elf, path: str) -> tuple[Elf, str]:
    """The file that has a program's DWARF and symbols, and its path; or else the program itself.

    It is looked for where gdb looks, and must be of the very same build.
    """
    if file.section_named(".debug_info"):
        return file, path
    identity = _build_id(file)
    found = _first(_by_build_id(identity), lambda other: _build_id(other) == identity)
    if link := not found and _contents(file, ".gnu_debuglink"):
        name = os.path.basename(os.fsdecode(link.partition(b"\0")[0]))
        home = os.path.dirname(os.path.realpath(path))
        folders = (home, f"{home}/.debug", *(folder + home for folder in _debug_folders()))
        checksum = int.from_bytes(link[-4:], "little")
        paths = (f"{folder}/{name}" for folder in folders)
        found = _first(paths, lambda other: zlib.crc32(other.data) == checksum)
    return found or (file, path)


def shared_file(file: Elf, path: str) -> Elf | None:
    """The file into which dwz moved what this one had in common with others."""
    name, _, identity = _contents(file, ".gnu_debugaltlink").partition(b"\0")
    beside = os.path.join(os.path.dirname(os.path.realpath(path)), os.fsdecode(name))
    paths = [*_by_build_id(identity), beside] if identity else []
    found = _first(paths, lambda other: _build_id(other) == identity)
    return found[0] if found else None


def _debug_folders() -> list[str]:
    return os.environ.get("EMU_DEBUG_PATH", SYSTEM_FOLDER).split(os.pathsep)


def _by_build_id(identity: bytes) -> list[str]:
    name = f".build-id/{identity[:1].hex()}/{identity[1:].hex()}.debug"
    return [f"{folder}/{name}" for folder in _debug_folders() if folder and identity]


def _build_id(file: Elf) -> bytes:
    return _contents(file, ".note.gnu.build-id")[_BUILD_ID_AT:]


def _contents(file: Elf, name: str) -> bytes:
    section = file.section_named(name)
    return bytes(section.data) if section else b""


def _first(paths: Iterable[str], fits: Callable[[Elf], bool]) -> tuple[Elf, str] | None:
    for path in map(Path, paths):
        with suppress(OSError, InputError):
            if path.is_file():
                file = Elf(path.read_bytes())
                if file.sections and fits(file):
                    return file, str(path)
    return None
