"""The running SIMD group, as a tool sees it."""

import re
from collections.abc import Sequence

import numpy

from emu.agx.dispatch.code import Shader
from emu.agx.dispatch.probing import named, register
from emu.agx.dispatch.scheduler import Scheduler
from emu.agx.encodings.values import READABLE, Flag, Register
from emu.agx.lanes import state as at
from emu.agx.lanes.direct import Direct
from emu.agx.lanes.emitter import U32
from emu.agx.lanes.state import OFFSET_BITS
from emu.agx.semantics.operands import Registers
from emu.errors import Fault, ToolError, unknown_name
from emu.instrument.context import Context, Frame

_IN_LANE = re.compile(r"(\w+)\[([12]?\d|3[01])\]")
_READABLE = frozenset(READABLE)


class _Names(list[str]):
    """It lists whole registers, and also holds their halves, and each as `r3[5]` for one lane."""

    def __contains__(self, name: object) -> bool:
        return _split(str(name))[0] in _READABLE


def _split(name: str) -> tuple[str, int | None]:
    found = _IN_LANE.fullmatch(name)
    return (found[1], int(found[2])) if found else (name, None)


class LiveContext(Context):
    shader: Shader
    at_pc = 0
    is_stopped = False

    def __init__(self, emit: Direct, scheduler: Scheduler) -> None:
        self._emit, self._scheduler = emit, scheduler

    def placed(self, pc: int) -> Context:
        self.at_pc = pc
        return self

    @property
    def pc(self) -> int:
        return self.at_pc

    @property
    def instructions(self) -> int:
        return self._scheduler.total

    @property
    def call_stack(self) -> Sequence[Frame]:
        cells, shader = self._emit.cells, self.shader
        returns = cells[at.RETURNS : at.RETURNS + cells[at.CALLS]].tolist()
        calls = (next(op for op in shader.values() if op.ins.next_pc == pc) for pc in returns[::-1])
        return [Frame(op.ins.routine.name, op.pc) for op in (shader[self.at_pc], *calls)]

    @property
    def active_mask(self) -> int:
        return self._emit.cells[at.MASK]

    @property
    def register_names(self) -> Sequence[str]:
        given = self._emit.state.given
        return _Names(
            (
                *(f"r{number}" for number in sorted(self.shader.registers("r"))),
                *(f"u{half >> 1}" for half in sorted(given) if half & 1 and half - 1 in given),
                *(name for name in READABLE if name.startswith(("flag", "exec"))),
            )
        )

    def lanes(self, name: str) -> list[int]:
        if name not in _READABLE:
            raise ToolError(unknown_name("register", name, self.register_names))
        try:
            return list(register(self._emit, name).tolist())
        except Fault as fault:
            raise ToolError(fault.reason) from None

    def get_register(self, name: str) -> int:
        name, lane = _split(name)
        first = next(self._emit.each_lane(self.active_mask), 0)
        return self.lanes(name)[first if lane is None else lane]

    def set_register(self, name: str, value: int) -> None:
        name, lane = _split(name)
        target = named(name) if name in _READABLE else None
        if not (isinstance(target, Flag) or (isinstance(target, Register) and target.file == "r")):
            raise ToolError(
                f"a tool can set a shader's general registers and flags, but not {name}"
            )
        registers = Registers(self._emit)
        if lane is not None:
            registers.mask = 1 << lane
        registers.write(target, self._emit.lanes(value & 0xFFFFFFFF, U32))

    def _place(self, address: int, size: int) -> tuple[int, slice]:
        region, offset = divmod(address, 1 << OFFSET_BITS)
        if not 0 <= size <= len(self._emit.state.regions.get(region, ())) - offset:
            raise ToolError(f"the shader has no {size} bytes of memory at {address:#x}")
        return region, slice(offset, offset + size)

    def read(self, address: int, size: int) -> bytes:
        region, place = self._place(address, size)
        return self._emit.state.regions[region][place].tobytes() if size else b""

    def write(self, address: int, data: bytes) -> None:
        region, place = self._place(address, len(data))
        if data:
            self._emit.state.writable(region)[place] = numpy.frombuffer(data, numpy.uint8)

    def stop(self) -> None:
        self.is_stopped = True

    def skip(self, value: int = 0) -> None:
        raise ToolError("a shader's calls cannot be skipped")
