"""Finding the model or mock of a helper or kfunc."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from types import MethodType
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from emu.errors import Fault

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine

Function = TypeVar("Function", bound=Callable[..., int])

# The modules of this package that hold models, the commonest first. A run imports them in turn
# until it finds the helper that it needs; each of the last three imports a family of modules.
MODULES = ("basics", "maps", "xdp", "trace_text", "containers", "networking", "tracing")


class Model(NamedTuple):
    name: str
    function: Callable[..., int]  # takes `arguments` registers; its result wraps to 64 bits
    arguments: int
    needs_position: bool = False
    is_mock: bool = False


_MODELS: dict[str, Model] = {}


def helper(*names: str, needs_position: bool = False) -> Callable[[Function], Function]:
    """Declare `function(machine, r1, r2...)` as the model of the helpers or kfuncs of these names.

    Registers arrive whole and unsigned, so a model narrows them to its C parameters' types. One
    that `needs_position` may use `machine.calls.call_back` and `machine.live_context.call_stack`.
    """

    def declare(function: Function) -> Function:
        for name in names:
            _MODELS[name] = Model(name, function, function.__code__.co_argcount - 1, needs_position)
        return function

    return declare


def find_model(name: str) -> Model | None:
    for module in MODULES:
        if name in _MODELS:
            break
        import_module(f"emu.ebpf.helpers.{module}")
    return _MODELS.get(name)


def all_models() -> dict[str, Model]:
    find_model("")
    return dict(_MODELS)


class Helpers:
    """One machine's helpers."""

    def __init__(self, machine: BpfMachine) -> None:
        self._machine = machine
        self.mocks: dict[str, Model] = {}

    def has(self, name: str) -> bool:
        return name in self.mocks or find_model(name) is not None

    def model(self, name: str) -> Model:
        """One with neither a model nor a mock faults when it is called."""
        if name in self.mocks:
            return self.mocks[name]
        if model := find_model(name):
            return model._replace(function=MethodType(model.function, self._machine))

        def missing() -> int:
            raise Fault(
                f"{name} has no model",
                kind="helper",
                hint=f"mock it with --mock {name}=VALUE, or session.mock({name!r}, function)",
            )

        return Model(name, missing, 0)
