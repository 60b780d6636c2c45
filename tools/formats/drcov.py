"""DynamoRIO's drcov format, version 2: a table of modules, then the blocks that ran."""

import struct
from collections.abc import Iterable, Iterator
from typing import IO

from emu import Data, Flow, Image, Instruction
from emu.tools.formats.output import one_line

_BLOCK = struct.Struct("<IHH")  # offset in the module, size, module
_MOST_BLOCK_BYTES = 0xFFFF


def modules(executed: Iterable[Instruction]) -> Data:
    """The blocks that these instructions make up, by module."""
    by_image: dict[Image, list[Instruction]] = {}
    for ins in sorted(executed, key=lambda ins: ins.pc):
        by_image.setdefault(ins.routine.image, []).append(ins)
    return {"modules": [_module(image, ran) for image, ran in by_image.items()]}


def write_drcov(results: Iterable[Data], file: IO[bytes]) -> None:
    blocks: dict[tuple[int, int, str], set[tuple[int, int]]] = {}
    for module in (module for result in results for module in result["modules"]):
        key = module["start"], module["end"], one_line(module["name"])
        blocks.setdefault(key, set()).update(module["blocks"])
    header = [
        "DRCOV VERSION: 2",
        "DRCOV FLAVOR: drcov",
        f"Module Table: version 2, count {len(blocks)}",
        "Columns: id, base, end, entry, checksum, timestamp, path",
        *(
            f"{number}, {start:#018x}, {end:#018x}, {0:#018x}, {0:#010x}, {0:#010x}, {name}"
            for number, (start, end, name) in enumerate(blocks)
        ),
        f"BB Table: {sum(map(len, blocks.values()))} bbs\n",
    ]
    file.write("\n".join(header).encode(errors="replace"))
    for number, own in enumerate(blocks.values()):
        file.writelines(_BLOCK.pack(offset, size, number) for offset, size in sorted(own))


def _module(image: Image, ran: list[Instruction]) -> Data:
    start = image.addresses.start
    return {
        "name": image.name,
        "start": start,
        "end": image.addresses.stop,
        "blocks": [(pc - start, end - pc) for pc, end in _blocks(ran)],
    }


def _blocks(ran: list[Instruction]) -> Iterator[tuple[int, int]]:
    start = ran[0].pc
    for ins, following in zip(ran, [*ran[1:], None], strict=True):
        goes_on = following and following.pc == ins.next_pc and ins.flow is Flow.NEXT
        if not (following and goes_on and following.next_pc - start <= _MOST_BLOCK_BYTES):
            yield start, ins.next_pc
            start = following.pc if following else 0
