"""Metal's containers: binary archives, which hold machine code, and libraries, which do not."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from emu.errors import InputError, naming
from emu.loaders.metal import macho

MAX_STAGES = 4096
MAX_SYMBOLS = 1 << 16  # in one stage

_LIBRARY_MAGIC = b"MTLB"
_APPLE_GPU, _AIR = 0x1000013, 0x1000017
_OTHER_GPUS = {0x1000014: "AMD GPUs", 0x1000015: "Intel GPUs"}
_GPUS = {
    290: "g13p",
    322: "g13g",
    530: "g13s",
    562: "g13c",
    594: "g13d",
    370: "g14p",
    402: "g14g",
    434: "g14s",
    498: "g14d",
    610: "g15p",
    275: "g15g",
    419: "g15s",
    435: "g16p",
}
_STAGE_SECTIONS = ("__compute", "__vertex", "__fragment", "__object", "__mesh")
_MOST_FUNCTIONS_NAMED = 200
_IMAGE = re.compile(re.escape(macho.MAGIC))


class Stage(NamedTuple):
    name: str
    code: bytes
    symbols: Sequence[tuple[str, int]]  # each with its offset in `code`


class GpuCode(NamedTuple):
    gpu: str
    stages: list[Stage]


def is_container(data: bytes) -> bool:
    return data.startswith((macho.MAGIC, _LIBRARY_MAGIC, *macho.FAT_MAGICS))


def read_archive(data: bytes, name: str) -> list[GpuCode]:
    """The code for each Apple GPU. If there is none, the error says what the file has instead."""
    with naming(name):
        view = memoryview(data)
        is_library = data.startswith(_LIBRARY_MAGIC)
        slices = [macho.Slice(_AIR, 0, view)] if is_library else macho.slices(view)
        gpus = [one for one in slices if one.cpu_type == _APPLE_GPU]
        if sum(len(one.data) for one in gpus) > len(data):
            raise InputError("its slices overlap")
        found = [
            GpuCode(_GPUS.get(one.cpu_subtype, f"GPU subtype {one.cpu_subtype}"), stages)
            for one in gpus
            if (stages := _stages(one.data))
        ]
        if not found:
            raise InputError(_instead(slices))
    return found


def _stages(data: memoryview) -> list[Stage]:
    image = macho.MachO(data)
    if own := _stage("main", image):
        return [own]
    sections = [section for section in image.sections if section.name in _STAGE_SECTIONS]
    if sum(len(image.contents(section)) for section in sections) > len(data):
        raise InputError("its sections overlap")
    stages: list[Stage] = []
    seen: Counter[str] = Counter()
    for section in sections:
        for nested in _images(image.contents(section)):
            name = section.name.lstrip("_")
            seen[name] += 1
            if seen.total() > MAX_STAGES:
                raise InputError(f"has more than the limit of {MAX_STAGES} stages")
            if stage := _stage(name if seen[name] == 1 else f"{name}{seen[name]}", nested):
                stages.append(stage)
    return stages


def _images(data: memoryview) -> Iterator[macho.MachO]:
    """The images in a stage's section, which an archive of several pipelines has several of."""
    at = 0
    while found := _IMAGE.search(data, at):
        image = macho.MachO(data[found.start() :])
        yield image
        at = found.start() + image.end


def _stage(name: str, image: macho.MachO) -> Stage | None:
    for number, section in enumerate(image.sections):
        if (section.segment, section.name) == ("__TEXT", "__text") and section.size:
            symbols: dict[str, int] = {}
            for symbol in image.symbols():
                offset = symbol.address - section.address
                if symbol.section == number and 0 <= offset < section.size and symbol.name:
                    symbols.setdefault(symbol.name, offset)
                if len(symbols) > MAX_SYMBOLS:
                    raise InputError(f"a stage has more than the limit of {MAX_SYMBOLS} symbols")
            return Stage(name, bytes(image.contents(section)), list(symbols.items()))
    return None


def _instead(slices: Sequence[macho.Slice]) -> str:
    for one in slices:
        if one.data[:4] == _LIBRARY_MAGIC:
            names = list(library_functions(one.data))
            listed = ", ".join(names[:_MOST_FUNCTIONS_NAMED]) or "none"
            more = len(names) - _MOST_FUNCTIONS_NAMED
            return (
                "holds AIR (LLVM bitcode) but no machine code for an Apple GPU. "
                f"Its functions: {listed}{f' and {more:,} more' if more > 0 else ''}. "
                "To get machine code, on a Mac add a pipeline to an MTLBinaryArchive and save it "
                "with serialize(to:), or compile one with `xcrun metal-tt`"
            )
    if makers := [_OTHER_GPUS[one.cpu_type] for one in slices if one.cpu_type in _OTHER_GPUS]:
        return f"holds code for {makers[0]}, but none for an Apple GPU"
    return "is a Mach-O file with no code for an Apple GPU"


def library_functions(data: memoryview) -> Iterator[str]:
    """The names in a library's function list: a count, then a group of tags for each."""
    (at,) = macho.unpack("<Q", data, 24, "the library's header")
    (count,) = macho.unpack("<I", data, at, "the function list")
    at += 4
    for _ in range(count):
        at += 4  # the group's size
        while (tag := bytes(macho.part(data, at, 4, "the function list"))) != b"ENDT":
            (size,) = macho.unpack("<H", data, at + 4, "the function list")
            if tag == b"NAME":
                name = bytes(macho.part(data, at + 6, size, "a function's name"))
                yield name.rstrip(b"\0").decode(errors="replace")
            at += 6 + size
        at += 4
