"""The live process, as a probe sees it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from emu.errors import ToolError
from emu.instrument.args import WORD_MASK
from emu.instrument.context import Context, Frame
from emu.instrument.image import Routine
from emu.instrument.probes import Place
from emu.native.isa import NativeInstruction
from emu.native.memory import BadAddress
from emu.native.programs import Cell, word_address

if TYPE_CHECKING:
    from emu.native.engine import Engine


class Site(NamedTuple):
    """Where probes fire."""

    place: Place
    ins: NativeInstruction
    begun: int  # instructions of its block
    routine: Routine | None = None  # at ENTRY and EXIT


class Stopped(Exception):
    """A tool ended the run."""


class Resume(Exception):
    """Leave unicorn, and start it again at `pc`."""

    def __init__(self, pc: int) -> None:
        self.pc = pc


class NativeContext(Context):
    """Requests wait until every probe at the site has fired; then the program calls `obey`."""

    def __init__(self, engine: Engine) -> None:
        self._owner, self._isa = engine, engine.isa
        self._sites: list[Site] = []
        self._words, self._index = engine.arena.reserve(2)
        self.site_cell = Cell(word_address(self._words, self._index))
        self.request_cell = Cell(word_address(self._words, self._index + 1))
        self._stop = False
        self._result: int | None = None
        self._destination: int | None = None

    def number_site(self, site: Site) -> int:
        self._sites.append(site)
        return len(self._sites) - 1

    @property
    def pc(self) -> int:
        site = self._site
        return int(self._engine.state.left_pc) if site.place is Place.EXIT else site.ins.pc

    @property
    def instructions(self) -> int:
        return self._engine.instructions_through(self._site.begun)

    @property
    def call_stack(self) -> Sequence[Frame]:
        return self._engine.call_stack(self.pc)

    @property
    def register_names(self) -> Sequence[str]:
        return self._isa.context_registers

    def get_register(self, name: str) -> int:
        if name == self._isa.pc and self._destination is not None:
            return self._destination
        return self._engine.get(name)

    def set_register(self, name: str, value: int) -> None:
        if name != self._isa.pc:
            self._engine.set(name, value)
        elif value != self.get_register(name):
            self._destination = value
            self._request()

    def read(self, address: int, size: int) -> bytes:
        try:
            return self._engine.memory.read(address, size)
        except BadAddress:
            raise ToolError(f"the guest cannot read {size} byte(s) at {address:#x}") from None

    def write(self, address: int, data: bytes) -> None:
        try:
            self._engine.memory.write(address, bytes(data))
        except BadAddress:
            raise ToolError(f"the guest cannot write {len(data)} byte(s) at {address:#x}") from None

    def stop(self) -> None:
        self._stop = True
        self._request()

    def skip(self, value: int = 0) -> None:
        place, ins, _, _ = self._site
        at_start = place is Place.BEFORE and ins.pc == ins.routine.pc
        if not (place is Place.ENTRY or at_start or self._is_before_call):
            raise ToolError("skip works before a call or system call, and at a routine's entry")
        self._result = value & WORD_MASK
        self._request()

    def obey(self) -> None:
        engine, site = self._engine, self._site
        stop, result, destination = self._stop, self._result, self._destination
        self._stop, self._result, self._destination = False, None, None
        self._words[self._index + 1] = 0
        if engine.has_ended:
            return
        if result is not None and not stop:
            engine.set(self._isa.result, result)
            if self._is_before_call:
                engine.shorten_block(site.begun, skipped=True)
                raise Resume(site.ins.next_pc)
        engine.abandon_block(site.begun, fell=site.place is Place.AFTER)
        if stop:
            raise Stopped
        raise Resume(engine.return_to_caller() if destination is None else destination)

    @property
    def _engine(self) -> Engine:
        if self._owner.is_closed:
            raise ToolError("a context is valid only during the call that received it")
        return self._owner

    @property
    def _site(self) -> Site:
        return self._sites[self._words[self._index]]

    @property
    def _is_before_call(self) -> bool:
        place, ins, _, _ = self._site
        return place is Place.BEFORE and (ins.is_call or ins.is_syscall)

    def _request(self) -> None:
        self._words[self._index + 1] = 1
