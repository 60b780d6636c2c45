"""`Arg.MEM_BYTES`, made of arguments that every engine has."""

from contextlib import suppress
from typing import Any

from emu.errors import ToolError
from emu.instrument.args import Arg
from emu.instrument.context import Context
from emu.instrument.probes import Call

_WORD_BYTES = 8
_ACCESS = Arg.CONTEXT, Arg.MEM_ADDRESS, Arg.MEM_SIZE, Arg.MEM_IS_WRITE


class WholeValues:
    """`after` stands for a probe. An instruction that writes over what it read needs `before`."""

    def __init__(self, probe: Call) -> None:
        self._function, self._kept = probe.function, dict[int, bytes]()
        self._wanted = [arg is Arg.MEM_BYTES for arg in probe.args]
        others = (None if arg is Arg.MEM_BYTES else arg for arg in probe.args)
        self.after = Call(self._give, (Arg.MEM_VALUE, *_ACCESS, *others), probe.when)
        is_wide_read = (Arg.MEM_SIZE > _WORD_BYTES) & ~Arg.MEM_IS_WRITE
        self.before = Call(self._keep, _ACCESS[:3], is_wide_read)

    def _keep(self, context: Context, address: int, size: int) -> None:
        with suppress(ToolError):  # the instruction is about to fault
            self._kept = {address: context.read(address, size)}

    def _give(
        self, value: int, context: Context, address: int, size: int, is_write: int, *args: Any
    ) -> None:
        if size <= _WORD_BYTES:
            data = value.to_bytes(_WORD_BYTES, "little")[:size]
        elif not is_write and address in self._kept:
            data = self._kept[address]
        else:
            data = context.read(address, size)
        self._function(*[data if w else arg for w, arg in zip(self._wanted, args, strict=True)])
