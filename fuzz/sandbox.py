"""Scratch files, and command lines whose output goes nowhere."""

import functools
import os
import tempfile
import zlib
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path

import emu
from emu.cli.main import cli

BUDGET = 2000  # instructions for each invocation

VIEWS = (
    "dis",
    "dis --raw",
    "dis --json",
    "dis --clean",
    "dis --summary",
    "analyze --def-use",
    "analyze --json",
    "cfg",
    "cfg --format svg",
)


@functools.cache
def _folder():
    return tempfile.TemporaryDirectory(prefix="emu-fuzz-")


def saved(name, data=b""):
    path = Path(_folder().name, name)
    path.write_bytes(data)
    return path


def pick(data, choices):
    """One of `choices`, and the same one whenever `data` comes again."""
    return choices[zlib.crc32(data) % len(choices)]


def command(words, *more):
    """Whether `emu WORDS MORE...` accepted its input."""
    with (
        open(os.devnull, "w", encoding="utf-8") as nowhere,
        redirect_stdout(nowhere),
        redirect_stderr(nowhere),
        suppress(emu.Error),
    ):
        cli.main([*words.split(), *map(str, more)], "emu", standalone_mode=False)
        return True
    return False


def view(data, path, isa):
    """Describe a file and, if it loads, show it in one more way."""
    loads = command(f"info --isa {isa}", path)
    if loads:
        command(f"{pick(data, VIEWS)} --isa {isa}", path)
    return loads


def run_briefly(path, isa, flags=""):
    """Always with an ISA, so that no input can pass for a Linux program and be run as one."""
    command(f"run --isa {isa} --engine python --max-instructions {BUDGET} {flags}", path)
