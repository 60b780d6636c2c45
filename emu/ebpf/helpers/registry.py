"""Finding the model or mock of a helper or kfunc."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

from emu.ebpf.isa import helper_numbers
from emu.ebpf.runtime.parts import Parts, parameter_types
from emu.errors import Fault
from emu.jit import Record

Function = TypeVar("Function", bound=Callable[..., int])


class Model(NamedTuple):
    name: str
    function: Callable[..., int]  # its result wraps to 64 bits
    arguments: int  # the registers that it takes
    needs_position: bool = False
    is_mock: bool = False


MODELS: dict[str, Model] = {}


def helper(*names: str, needs_position: bool = False) -> Callable[[Function], Function]:
    """Declare a function as the model of the helpers or kfuncs of these names.

    Its first parameters are annotated with the classes of the kernel's parts that it uses. The
    rest are `int`, and take r1 and on: whole and unsigned, so it narrows them to their C types.
    One that `needs_position` may use `HostCalls.call_back`.
    """

    def declare(function: Function) -> Function:
        registers = sum(kind in (int, "int") for kind in parameter_types(function))
        for name in names:
            MODELS[name] = Model(name, function, registers, needs_position)
        return function

    return declare


class Helpers(Record):
    """One kernel's helpers. `find` gives a model that has yet to be given its parts."""

    def __init__(self, parts: Parts, find: Callable[[str], Model | None]) -> None:
        self._parts, self._find = parts, find
        self.mocks: dict[str, Model] = {}
        self._bound: dict[str, Model] = {}

    def has(self, name: str) -> bool:
        return name in self.mocks or self._find(name) is not None

    def is_mocked(self, name: str) -> bool:
        return name in self.mocks

    def _unmocked(self, name: str) -> Model | None:
        if name not in self._bound and (model := self._find(name)):
            parts = self._parts.wanted_by(model.function, model.arguments)
            self._bound[name] = model._replace(function=partial(model.function, *parts))
        return self._bound.get(name)

    def model(self, name: str) -> Model:
        """One with neither a model nor a mock faults when it is called."""
        if name in self.mocks:
            return self.mocks[name]
        if model := self._unmocked(name):
            return model

        def missing() -> int:
            raise Fault(
                f"{name} has no model",
                kind="helper",
                hint=f"mock it with --mock {name}=VALUE, or session.mock({name!r}, function)",
            )

        return Model(name, missing, 0)

    def call_by_number(self, number: int, *args: int) -> int:
        if number not in helper_numbers.SIGNATURES and number >> 16:
            raise Fault(f"callx to {number:#x}, which is no function or helper", kind="call")
        if number == helper_numbers.TAIL_CALL and "bpf_tail_call" not in self.mocks:
            raise Fault("a tail call cannot be indirect", kind="call", hint="compile with -O2")
        model = self.model(helper_numbers.signature(number).name)
        return model.function(*args[: model.arguments])
