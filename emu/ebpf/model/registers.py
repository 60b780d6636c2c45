"""`struct pt_regs`, with the calling conventions as further names for its registers."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from emu.ebpf.runtime.fields import Field, Layout
from emu.loaders.btf.types import Kind

if TYPE_CHECKING:
    from emu.loaders.btf.reader import Btf


class Architecture(NamedTuple):
    registers: str
    size: int  # of the kernel's struct, which may go on past the registers
    user_size: int  # of the part that a context shows
    arguments: str
    syscall_arguments: str
    other_names: str  # as NAME=REGISTER; `nr` holds a system call's number


X86_64 = Architecture(
    "r15 r14 r13 r12 bp bx r11 r10 r9 r8 ax cx dx si di orig_ax ip cs flags sp ss",
    168,
    168,
    "di si dx cx r8 r9",
    "di si dx r10 r8 r9",
    "rbp=bp rbx=bx rax=ax rcx=cx rdx=dx rsi=si rdi=di rip=ip rsp=sp orig_rax=orig_ax "
    "eflags=flags ret=ax nr=orig_ax",
)
ARM64 = Architecture(
    " ".join(f"x{number}" for number in range(31)) + " sp pc pstate orig_x0 syscallno",
    336,
    272,
    "x0 x1 x2 x3 x4 x5 x6 x7",
    "orig_x0 x1 x2 x3 x4 x5",
    "fp=x29 lr=x30 ip=pc ret=x0 nr=syscallno",
)


def architecture_of(*tables: Btf | None) -> Architecture:
    """By the first table that has the registers' struct. With none it is x86-64."""
    for btf in filter(None, tables):
        if btf.find("user_pt_regs"):
            return ARM64
        if found := btf.find("pt_regs", Kind.STRUCT):
            return ARM64 if btf.member(found.id, "pstate") else X86_64
    return X86_64


@cache
def user_register_layout(architecture: Architecture) -> Layout:
    """With a function call's arguments."""
    return _layout(architecture, architecture.arguments, architecture.user_size)


@cache
def syscall_register_layout(architecture: Architecture) -> Layout:
    return _layout(architecture, architecture.syscall_arguments, architecture.size)


def _layout(architecture: Architecture, arguments: str, size: int) -> Layout:
    offsets = {name: 8 * index for index, name in enumerate(architecture.registers.split())}
    offsets |= {f"arg{index}": offsets[name] for index, name in enumerate(arguments.split())}
    for alias, _, name in (pair.partition("=") for pair in architecture.other_names.split()):
        offsets[alias] = offsets[name]
    return Layout(
        "pt_regs", (Field(name, at, 8) for name, at in offsets.items() if at < size), size
    )
