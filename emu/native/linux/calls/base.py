"""What the models of system calls share.

A model is a method named after its call, in a family whose fields name the parts that it uses. It
takes the parameters that arch/syscalls.py lists, and gives an Outcome or raises an OSError.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from emu.native.linux.state.blocking import Sleep, Waits
from emu.native.linux.state.errors import require
from emu.native.linux.state.timers import SECOND
from emu.native.linux.state.user import UserMemory

CLOSE_ON_EXEC, NO_WAITING = 0o2000000, 0o4000  # flags of open, and of all that makes descriptors

Outcome = int | Sleep | Waits[int | Sleep | None] | None  # None means 0
Function = TypeVar("Function", bound=Callable[..., Outcome])


class Model(NamedTuple):
    function: Callable[..., Outcome]
    asks_host: bool


MODELS: dict[str, Model] = {}


def inside(*aliases: str, into: dict[str, Model] = MODELS) -> Callable[[Function], Function]:
    """A call that works on the guest's own state. A replay runs it again.

    It may yield STEP_OUT, but it waits only as a Sleep.
    """
    return _registering(aliases, into, asks_host=False)


def outside(*aliases: str) -> Callable[[Function], Function]:
    """A call that the host answers. A replay has only its result, effects and what it `put`."""
    return _registering(aliases, MODELS, asks_host=True)


def _registering(
    aliases: tuple[str, ...], models: dict[str, Model], asks_host: bool
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for name in (function.__name__.rstrip("_"), *aliases):
            models[name] = Model(function, asks_host)
        return function

    return register


def signed(value: int, bits: int) -> int:
    sign = 1 << bits - 1
    return (value & 2 * sign - 1 ^ sign) - sign


def read_time(user: UserMemory, address: int, unit: int = 1, carries: bool = False) -> int:
    """A timespec in nanoseconds, or with a unit of 1000, a timeval. Only select `carries`."""
    seconds, fraction = user.unpack("2q", address)
    require(seconds >= 0 and fraction >= 0 and (carries or fraction * unit < SECOND))
    return int(seconds * SECOND + fraction * unit)


def write_time(user: UserMemory, address: int, nanoseconds: int, unit: int = 1) -> None:
    user.pack(address, "2q", *divmod(max(nanoseconds, 0) // unit, SECOND // unit))
