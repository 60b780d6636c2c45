"""Compiled code on disk. It only ever saves time: whatever is wrong with it counts as a miss."""

import marshal
import os
import sys
from contextlib import suppress
from functools import cache
from importlib.util import source_hash
from typing import Any

MOST_BYTES = 256 << 20
_PRUNE_ONE_IN = 64


def processor() -> str:
    """Code uses all the features of this processor where they can be told cheaply; else ''."""
    with suppress(OSError), open("/proc/cpuinfo") as file:
        for line in file:
            if line.startswith(("flags", "Features")):
                return line
    return ""


@cache
def _maker() -> bytes:
    """What all code depends on: the compiler's own source, Python and the processor."""
    parts = [f"{sys.version} {os.uname().machine} {processor()}".encode()]
    for folder, _, names in sorted(os.walk(os.path.dirname(os.path.dirname(__file__)))):
        for name in sorted(name for name in names if name.endswith(".py")):
            with open(os.path.join(folder, name), "rb") as file:
                parts.append(file.read())
    return source_hash(b"".join(parts))


def key_of(recipe: str) -> str:
    data = _maker() + recipe.encode(errors="surrogatepass")
    return (source_hash(data) + source_hash(data[::-1])).hex()


def _open_folder() -> int:
    """Code from a folder that anyone else can write is never run."""
    base = os.environ.get("XDG_CACHE_HOME", "")
    path = os.path.join(base if os.path.isabs(base) else os.path.expanduser("~/.cache"), "emu")
    if not os.path.isabs(path):
        raise FileNotFoundError(path)
    os.makedirs(path, 0o700, exist_ok=True)
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    status = os.fstat(folder)
    if status.st_uid != os.geteuid() or status.st_mode & 0o022:
        os.close(folder)
        raise PermissionError(path)
    return folder


def read(key: str) -> Any:
    with suppress(OSError):
        folder = _open_folder()
        try:
            with open(os.open(key, os.O_RDONLY | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
                checksum, saved = file.read(8), file.read()
        finally:
            os.close(folder)
        if checksum == source_hash(key.encode() + (saved or b"")):
            return marshal.loads(saved)
    return None


def write(key: str, value: Any) -> None:
    saved, chance = marshal.dumps(value), os.urandom(8)
    partial = f"{key}.{chance.hex()}"
    with suppress(OSError):
        folder = _open_folder()
        try:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(partial, flags, 0o600, dir_fd=folder), "wb") as file:
                file.write(source_hash(key.encode() + saved) + saved)
            os.replace(partial, key, src_dir_fd=folder, dst_dir_fd=folder)
            if chance[0] % _PRUNE_ONE_IN == 0:
                _prune(folder)
        finally:
            os.close(folder)


def _prune(folder: int) -> None:
    """Keep the files that were used last."""
    files, total = [(entry.stat(), entry.name) for entry in os.scandir(folder)], 0
    for status, name in sorted(files, key=lambda file: -file[0].st_atime):
        if (total := total + max(status.st_size, 4096)) > MOST_BYTES:
            os.unlink(name, dir_fd=folder)
