"""What bpf() does to a kernel, beyond a session's steps. None holds a descriptor."""

from typing import Any

from emu.instrument.steps import Step


class AddTypes(Step, do="bpf", action="btf"):
    """Number 0 is the kernel's own."""

    number: int
    data: bytes


class AddObjectFile(Step, do="bpf", action="object"):
    """For its DWARF, which programs that are loaded later may use."""

    data: bytes


class CreateMap(Step, do="bpf", action="create"):
    name: str
    shape: list[int]  # the numbers of a MapSpec
    inner: list[int]
    btf: int
    cpus: int


class FreeMap(Step, do="bpf", action="free"):
    name: str


class DeleteAll(Step, do="bpf", action="delete"):
    name: str
    keys: bytes


class Consume(Step, do="bpf", action="consume"):
    """The reader of a ring buffer has come this far."""

    name: str
    position: int


class LoadProgram(Step, do="bpf", action="load"):
    label: str  # what run steps call it
    name: str
    section: str
    code: bytes
    btf: int
    functions: list[list[int]]  # these three have Linux's records
    lines: list[list[int]]
    relocations: list[list[int]]
    names: list[list[Any]]  # the pc and the name of each map, kfunc or ksym that it refers to


ALL = AddTypes, AddObjectFile, CreateMap, FreeMap, DeleteAll, Consume, LoadProgram
