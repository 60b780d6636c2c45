"""Linux programs: loading, describing and listing. They are never run."""

import sandbox
from mutations import damage_elf
from needs import FIXTURES

mutate = damage_elf


def seeds():
    files = (path.read_bytes() for path in sorted((FIXTURES / "native").iterdir()))
    return [data for data in files if data.startswith(b"\x7fELF")]


def check(data):
    isa = "aarch64" if data[18:20] == b"\xb7\0" else "x86-64"
    sandbox.view(data, sandbox.saved("input", data), isa)
