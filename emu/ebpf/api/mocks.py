"""Helpers that the user answers."""

import re
from collections.abc import Callable
from typing import Any, SupportsIndex

from emu.ebpf.api import steps
from emu.ebpf.api.steps import Do
from emu.ebpf.helpers.registry import Helpers, Model
from emu.ebpf.isa import helper_numbers
from emu.ebpf.isa.integers import WORD
from emu.ebpf.runtime import errno
from emu.ebpf.runtime.memory import Memory
from emu.ebpf.runtime.programs import Programs
from emu.ebpf.runtime.values import parse_integer
from emu.errors import InputError, UsageError, unknown_name
from emu.instrument.journal import Journal
from emu.instrument.steps import Step, checked, decode, encode


class HelperCall:
    """What a mock receives: `name`, the `args` that the helper declares, and the guest's memory."""

    def __init__(self, memory: Memory, do: Do, name: str, args: tuple[int, ...]) -> None:
        self._memory, self._do, self.name, self.args = memory, do, name, args

    def read(self, address: int, size: int) -> bytes:
        return self._memory.read(address, size)

    def read_string(self, address: int) -> bytes:
        self.read(address, 1)
        return bytes(self._memory.rest(address)).partition(b"\0")[0]

    def write(self, address: int, data: bytes) -> None:
        self._do(checked(steps.Write(address=address, data=bytes(data))))


Mock = Callable[[HelperCall], int]


class Mocks:
    def __init__(
        self, memory: Memory, helpers: Helpers, programs: Programs, journal: Journal, do: Do
    ) -> None:
        self._memory, self._mocks, self._programs = memory, helpers.mocks, programs
        self._journal, self._do = journal, do
        self._functions: dict[str, Mock] = {}
        self.effects: list[Step] | None = None  # the steps of the mock that is running

    def set(self, helper: str | int, answer: Mock | int | str | None) -> None:
        name = self._canonical(helper)
        if callable(answer):
            self._functions[name] = answer
        value = None if answer is None or callable(answer) else _result(name, answer)
        self._do(steps.SetMock(name=name, value=value, asks=callable(answer)))

    def perform(self, step: steps.SetMock) -> None:
        name, value, mocks = step.name, step.value, self._mocks
        if step.asks:
            known = {s.name: s.arguments for s in helper_numbers.SIGNATURES.values()}
            model = Model(name, lambda *args: self._ask(name, args), known.get(name, 5))
            mocks[name] = model._replace(is_mock=True)
        elif value is None:
            mocks.pop(name, None)
        else:
            mocks[name] = Model(name, lambda: value, 0, is_mock=True)

    def _ask(self, name: str, args: tuple[int, ...]) -> int:
        """The answer, and all that the mock changed, are journalled as one."""

        def answer() -> list[Any]:
            value = self._functions[name](HelperCall(self._memory, self._do, name, args))
            return [_result(name, value), [encode(step) for step in effects]]

        effects: list[Step] = []
        self.effects = effects
        try:
            match self._journal.ask(name, answer):
                case [int(value), list(saved)] if all(isinstance(step, dict) for step in saved):
                    for step in saved if self._journal.replaying else ():
                        self._do(decode(step, steps.ALL))
                    return value
        finally:
            self.effects = None
        raise InputError(f"the saved answer of {name} is malformed")

    def _canonical(self, helper: str | int) -> str:
        text = str(helper).strip()
        if re.fullmatch("[0-9]{1,10}", text):
            return helper_numbers.signature(int(text)).name
        names = {signature.name for signature in helper_numbers.SIGNATURES.values()}
        for program in self._programs.loaded:
            names.update(e.name for e in program.code.source.externs if e.is_function)
        for name in (text, text.lower(), f"bpf_{text.lower()}"):
            if name in names or re.fullmatch("(helper|kfunc)_[0-9]{1,10}", name):
                return name
        raise UsageError(unknown_name("helper or kfunc", text, names))


def _result(name: str, value: object) -> int:
    """A number, or an error such as "-ENOENT", as r0 holds it."""
    if isinstance(value, str):
        errors = {f"-{word}": -number for number, word in errno.NAMES.items()}
        value = errors.get(value.upper()) or parse_integer(value, f"the mock of {name}")
    if not isinstance(value, int | SupportsIndex):
        raise UsageError(f"the mock of {name} must return an integer, not {value!r}")
    return int(value) & WORD
