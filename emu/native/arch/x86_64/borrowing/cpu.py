"""A unicorn CPU that borrows."""

from collections.abc import Mapping

import iced_x86 as iced

from emu.jit.language.raw import address_of, poke, view_at
from emu.native.arch.cpu import Cpu, Hook
from emu.native.arch.isa import LONGEST_INSTRUCTION
from emu.native.arch.x86_64.borrowing import layout, splicing
from emu.native.arch.x86_64.borrowing.layout import YMM
from emu.native.arch.x86_64.borrowing.loans import loan_for

_LOW_HALF = (1 << 128) - 1


class BorrowingCpu(Cpu):
    """A DECODING hook must answer with `lend`."""

    def __init__(
        self, architecture: int, mode: int, model: int, registers: Mapping[str, int]
    ) -> None:
        super().__init__(architecture, mode, model, registers)
        uc = self.handle.value or 0
        self._env = splicing.attach(uc)
        view_at(self._env + layout.PRIVILEGE, 1)[0] |= 3  # so that `popf` leaves what is Linux's
        self._code, self._steps = bytearray(LONGEST_INSTRUCTION), splicing.new_steps()
        self._splicer = splicing.Splicer(
            uc=uc, code=address_of(self._code), steps=address_of(self._steps)
        )

    def add_hook(
        self, kind: Hook, function: int, data: int, instruction: int = 0, at: range | None = None
    ) -> int:
        if kind is not Hook.DECODING:
            return super().add_hook(kind, function, data, instruction, at)
        self._splicer.asker, self._splicer.closure = function, data
        self._mark()
        return 0

    def lend(self, _: int) -> None:
        splicer = self._splicer
        code = bytes(self._code[: splicer.known])
        decoder = iced.Decoder(64, code)
        ins = decoder.decode()
        splicer.length = ins.len + (decoder.last_error == iced.DecoderError.NO_MORE_BYTES)
        if not ins.is_invalid:
            loan = loan_for(ins, code[: ins.len])
            splicer.function, splicer.touches_flags, splicer.is_aligned = loan

    def get_numbered(self, register: int) -> int:
        value = super().get_numbered(register)
        if upper := self._upper_half(register):
            return value & _LOW_HALF | int.from_bytes(upper, "little") << 128
        return value

    def set_numbered(self, register: int, value: int) -> None:
        super().set_numbered(register, value)
        if upper := self._upper_half(register):
            upper[:] = (value >> 128).to_bytes(16, "little")

    def restore(self, saved: bytes) -> None:
        super().restore(saved)
        self._mark()  # they may be another CPU's

    def _mark(self) -> None:
        poke(self._env + layout.SPLICER, address_of(self._splicer))

    def _upper_half(self, register: int) -> memoryview | None:
        if 0 <= register - YMM < 16:
            return view_at(self._env + layout.UPPER_HALVES + 16 * (register - YMM), 16)
        return None
