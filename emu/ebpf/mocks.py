"""Helpers that the user answers."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, SupportsIndex

from emu.ebpf import errno, helper_numbers
from emu.ebpf.helpers.registry import Model
from emu.ebpf.integers import WORD
from emu.ebpf.values import parse_integer
from emu.errors import InputError, UsageError, unknown_name
from emu.instrument.journal import Step, step_field

if TYPE_CHECKING:
    from emu.ebpf.machine import BpfMachine


class HelperCall:
    """What a mock receives: `name`, the `args` that the helper declares, and the guest's memory."""

    def __init__(self, machine: BpfMachine, name: str, args: tuple[int, ...]) -> None:
        self._machine, self.name, self.args = machine, name, args

    def read(self, address: int, size: int) -> bytes:
        return self._machine.memory.read(address, size)

    def read_string(self, address: int) -> bytes:
        self.read(address, 1)
        return bytes(self._machine.memory.rest(address)).partition(b"\0")[0]

    def write(self, address: int, data: bytes) -> None:
        self._machine.do({"do": "write", "address": address, "data": bytes(data)})


Mock = Callable[[HelperCall], int]


class Mocks:
    def __init__(self, machine: BpfMachine) -> None:
        self._machine = machine
        self._functions: dict[str, Mock] = {}
        self.effects: list[Step] | None = None  # the steps of the mock that is running

    def set(self, helper: str | int, answer: Mock | int | str | None) -> None:
        name = self._canonical(helper)
        if callable(answer):
            self._functions[name] = answer
        value = None if answer is None or callable(answer) else _result(name, answer)
        self._machine.do({"do": "mock", "name": name, "value": value, "asks": callable(answer)})

    def perform(self, step: Step) -> None:
        name, value = step_field(step, "name", str), step_field(step, "value", int | None)
        mocks = self._machine.helpers.mocks
        if step.get("asks"):
            known = {s.name: s.arguments for s in helper_numbers.SIGNATURES.values()}
            model = Model(name, lambda *args: self._ask(name, args), known.get(name, 5))
            mocks[name] = model._replace(is_mock=True)
        elif value is None:
            mocks.pop(name, None)
        else:
            mocks[name] = Model(name, lambda: value, 0, is_mock=True)
        self._machine.relink()

    def _ask(self, name: str, args: tuple[int, ...]) -> int:
        """The answer, and all that the mock changed, are journalled as one."""
        machine = self._machine

        def answer() -> list[Any]:
            effects: list[Step] = []
            self.effects = effects
            try:
                value = self._functions[name](HelperCall(machine, name, args))
            finally:
                self.effects = None
            return [_result(name, value), effects]

        match machine.host.journal.ask(name, answer):
            case [int(value), list(effects)] if all(isinstance(step, dict) for step in effects):
                for step in effects if machine.host.journal.replaying else ():
                    machine.perform(step)
                return value
        raise InputError(f"the saved answer of {name} is malformed")

    def _canonical(self, helper: str | int) -> str:
        text = str(helper).strip()
        if re.fullmatch("[0-9]{1,10}", text):
            return helper_numbers.signature(int(text)).name
        names = {signature.name for signature in helper_numbers.SIGNATURES.values()}
        names.update(e.name for e in self._machine.program.source.externs if e.is_function)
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
