"""The live process, as a probe sees it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from emu.errors import ToolError, unknown_name
from emu.instrument.args import WORD_MASK
from emu.instrument.context import Context, Frame, Transfer
from emu.instrument.image import Routine
from emu.instrument.probes import Place
from emu.native.arch.isa import NativeInstruction
from emu.native.engine.memory import BadAddress
from emu.native.engine.processor import Processor
from emu.native.engine.programs import Cell, word_address


class Site(NamedTuple):
    """Where probes fire."""

    place: Place
    ins: NativeInstruction
    begun: int  # instructions of its block
    routine: Routine | None = None  # at ENTRY and EXIT
    previous_pc: int = 0  # at an ENTRY in the middle of a block

    @property
    def is_before_call(self) -> bool:
        return self.place is Place.BEFORE and (self.ins.is_call or self.ins.is_syscall)


class Request:
    """What the probes at one site have asked for."""

    stop = False
    result: int | None = None
    destination: int | None = None


class NativeContext(Context):
    """Requests wait until every probe at the site has fired; then the program calls `obey`."""

    def __init__(self, processor: Processor, obey: Callable[[Site, Request], None]) -> None:
        self._owner, self._isa, self._obey = processor, processor.isa, obey
        self._sites: list[Site] = []
        self._words, self._index = processor.arena.reserve(2)
        self.site_cell = Cell(word_address(self._words, self._index))
        self.request_cell = Cell(word_address(self._words, self._index + 1))
        self._asked = Request()

    def number_site(self, site: Site) -> int:
        self._sites.append(site)
        return len(self._sites) - 1

    @property
    def pc(self) -> int:
        site = self._site
        return self._processor.state.left_pc if site.place is Place.EXIT else site.ins.pc

    @property
    def instructions(self) -> int:
        return self._processor.instructions_through(self._site.begun)

    @property
    def call_stack(self) -> Sequence[Frame]:
        return self._processor.call_stack(self.pc)

    @property
    def depth(self) -> int:
        processor = self._processor
        assert processor.strand
        return 1 + sum(1 for _ in processor.strand.call_stack.callers(processor.state.top))

    @property
    def register_names(self) -> Sequence[str]:
        return self._isa.context_registers

    def get_register(self, name: str) -> int:
        if name == self._isa.pc and self._asked.destination is not None:
            return self._asked.destination
        return self._processor.cpu.get(name)

    def set_register(self, name: str, value: int) -> None:
        if name != self._isa.pc:
            self._processor.cpu.set(name, value)
        elif value != self.get_register(name):
            self._request().destination = value

    def vector(self, name: str) -> bytes:
        number, size = self._vector(name)
        return self._processor.cpu.get_numbered(number).to_bytes(size, "little")

    def set_vector(self, name: str, data: bytes) -> None:
        (number, size), given = self._vector(name), bytes(memoryview(data))
        if len(given) != size:
            raise ToolError(f"{name} holds {size} bytes, not {len(given)}")
        self._processor.cpu.set_numbered(number, int.from_bytes(given, "little"))

    def _vector(self, name: str) -> tuple[int, int]:
        if name not in (sizes := self._isa.architecture.vector_registers):
            raise ToolError(unknown_name("vector register", name, sizes))
        return self._isa.wide_registers.get(name) or self._isa.registers[name], sizes[name]

    def read(self, address: int, size: int) -> bytes:
        try:
            return self._processor.memory.read(address, size)
        except BadAddress:
            raise ToolError(f"the guest cannot read {size} byte(s) at {address:#x}") from None

    def write(self, address: int, data: bytes) -> None:
        try:
            self._processor.memory.write(address, bytes(data))
        except BadAddress:
            raise ToolError(f"the guest cannot write {len(data)} byte(s) at {address:#x}") from None

    def stop(self) -> None:
        self._request().stop = True

    def skip(self, value: int = 0) -> None:
        place, ins, *_ = self._site
        at_start = place is Place.BEFORE and ins.pc == ins.routine.pc
        if not (place is Place.ENTRY or at_start or self._site.is_before_call):
            raise ToolError("skip works before a call or system call, and at a routine's entry")
        self._request().result = value & WORD_MASK

    def await_transfers(self) -> None:
        """Just before a system call."""
        strand = self._processor.strand
        assert strand
        strand.transfers = strand.awaited_transfers = []

    def transfers(self) -> tuple[Transfer, ...]:
        """A call that waits may look at the same bytes many times."""
        assert self._processor.strand
        return tuple(dict.fromkeys(self._processor.strand.transfers))

    def obey(self) -> None:
        self._obey(self._site, self.take_request())

    def take_request(self) -> Request:
        request, self._asked = self._asked, Request()
        self._words[self._index + 1] = 0
        return request

    @property
    def _processor(self) -> Processor:
        if self._owner.is_closed:
            raise ToolError("a context is valid only during the call that received it")
        return self._owner

    @property
    def _site(self) -> Site:
        return self._sites[self._words[self._index]]

    def _request(self) -> Request:
        self._words[self._index + 1] = 1
        return self._asked
