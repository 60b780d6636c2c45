"""Hooks on each instruction, for the blocks that have probes inside them.

Unicorn looks through all such hooks whenever it reaches one. So each block gets its own only while
that costs less than one hook for all code would.
"""

from emu.native.arch.cpu import Hook
from emu.native.engine.hooks.blocks import on_code
from emu.native.engine.hooks.layout import EXECUTE, MAX_ADDRESS
from emu.native.engine.processor import Processor

_MOST_HOOKS = 256
_LOOKS_A_STEP = 4  # looks through the hooks that take as long as hooking an instruction
_FREE_LOOKS = 1 << 24


class NeedsStepping(Exception):
    """Code cannot run without a hook on each instruction; with no `addresses`, all code."""

    def __init__(self, addresses: range | None = None) -> None:
        self.addresses = addresses


class Stepping:
    def __init__(self, processor: Processor) -> None:
        self._processor, self._hooks, self._hooked = processor, list[int](), set[int]()
        self._ranges: list[range] = []
        self.is_everywhere = False

    def touches(self, addresses: range) -> bool:
        return self.is_everywhere or (bool(self._hooks) and not self._hooked.isdisjoint(addresses))

    def require(self, addresses: range) -> None:
        if not (self.is_everywhere or self._hooked.issuperset(addresses)):
            raise NeedsStepping(addresses if len(self._hooks) < _MOST_HOOKS else None)

    def check_cost(self) -> None:
        state = self._processor.state
        allowed = _FREE_LOOKS + _LOOKS_A_STEP * (state.granted + state.turns)
        if not self.is_everywhere and state.steps_taken * len(self._hooks) > allowed:
            raise NeedsStepping

    def start(self, addresses: range | None) -> None:
        processor = self._processor
        if addresses:
            self._hooks.append(processor.add_hook(Hook.CODE, on_code, addresses))
            self._hooked.update(addresses)
            self._ranges.append(addresses)
            processor.cpu.forget_code(addresses.start, addresses.stop)
        else:
            self._remove_hooks()
            self._hooks.append(processor.add_hook(Hook.CODE, on_code))
            processor.memory.forget_code(0, MAX_ADDRESS)
            self.is_everywhere = True

    def stop(self) -> None:
        processor = self._processor
        self._remove_hooks()
        if self.is_everywhere:
            processor.memory.forget_code(0, MAX_ADDRESS)
        for addresses in self._ranges:
            if processor.memory.permissions(addresses.start) & EXECUTE:
                processor.cpu.forget_code(addresses.start, addresses.stop)
        self._hooked, self._ranges, self.is_everywhere = set(), [], False
        processor.state.steps_taken = 0

    def _remove_hooks(self) -> None:
        while self._hooks:
            self._processor.cpu.remove_hook(self._hooks.pop())
