"""What a tool does to a run through `Arg.CONTEXT`, as plain data."""

from collections.abc import Callable, Sequence
from typing import Any

from emu.errors import InputError
from emu.instrument.args import WORD_MASK, Arg
from emu.instrument.context import Context, Frame
from emu.instrument.probes import Call

# ["register", name, value], ["vector", name, data], ["memory", address, data],
# ["skip", value] or ["stop"]
Effect = list[Any]
EffectHandler = Callable[[Context, Effect], None]


def apply(context: Context, effect: Effect) -> None:
    match effect:
        case ["register", str(name), int(value)]:
            context.registers[name] = value
        case ["vector", str(name), bytes(data)]:
            context.set_vector(name, data)
        case ["memory", int(address), bytes(data)]:
            context.write(address, data)
        case ["skip", int(value)]:
            context.skip(value)
        case ["stop"]:
            context.stop()
        case _:
            raise InputError("a tool's saved change is malformed")


def moment(context: Context) -> list[int]:
    """Which of a site's firings in an invocation this is."""
    return [context.instructions, context.skips] if context.skips else [context.instructions]


def changes_nothing(context: Context, effect: Effect) -> bool:
    match effect:
        case ["register", str(name), int(value)]:
            return context.get_register(name) == value
        case ["vector", str(name), bytes(data)]:
            return context.vector(name) == data
        case ["memory", int(address), bytes(data)]:
            return context.read(address, len(data)) == data
    return False


def intercept(call: Call, handler: EffectHandler) -> Call:
    """A probe like `call` whose effects go to `handler` instead of to the guest."""
    stand_in, function = _Intercepted(handler), call.function
    positions = [position for position, arg in enumerate(call.args) if arg is Arg.CONTEXT]

    def with_stand_in(*args: Any) -> None:
        stand_in.live, swapped = args[positions[0]], list(args)
        for position in positions:
            swapped[position] = stand_in
        function(*swapped)

    return Call(with_stand_in, call.args, call.when)


class _Intercepted(Context):
    live: Context

    def __init__(self, handler: EffectHandler) -> None:
        self._handler = handler

    @property
    def pc(self) -> int:
        return self.live.pc

    @property
    def instructions(self) -> int:
        return self.live.instructions

    @property
    def skips(self) -> int:
        return self.live.skips

    @property
    def call_stack(self) -> Sequence[Frame]:
        return self.live.call_stack

    @property
    def register_names(self) -> Sequence[str]:
        return self.live.register_names

    def get_register(self, name: str) -> int:
        return self.live.get_register(name)

    @property
    def active_mask(self) -> int:
        return self.live.active_mask

    def lanes(self, name: str) -> list[int]:
        return self.live.lanes(name)

    def read(self, address: int, size: int) -> bytes:
        return self.live.read(address, size)

    def read_string(self, address: int, limit: int = 4096) -> bytes:
        return self.live.read_string(address, limit)

    def set_register(self, name: str, value: int) -> None:
        self._handler(self.live, ["register", name, int(value) & WORD_MASK])

    def vector(self, name: str) -> bytes:
        return self.live.vector(name)

    def set_vector(self, name: str, data: bytes) -> None:
        self._handler(self.live, ["vector", name, bytes(memoryview(data))])

    def write(self, address: int, data: bytes) -> None:
        self._handler(self.live, ["memory", int(address), bytes(data)])

    def stop(self) -> None:
        self._handler(self.live, ["stop"])

    def skip(self, value: int = 0) -> None:
        self._handler(self.live, ["skip", int(value) & WORD_MASK])
