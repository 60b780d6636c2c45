"""A module of generated code, and its calls to the host.

Its text names all that lies outside it by symbols, so the same program and probes give the same
text in every process, and the cache of compiled code can serve it.
"""

from collections.abc import Sequence
from typing import Any

from emu.ebpf.engine.emitter import Object, Value
from emu.jit import Record
from emu.jit.language import runtime
from emu.jit.language.raw import address_of
from emu.jit.machine.code import Code, from_text
from emu.jit.machine.ir import ANSWER, Function, Module
from emu.jit.units import direct_call, entry


class GuestModule(Module):
    def __init__(self) -> None:
        super().__init__()
        self._symbols: dict[int, str] = {}  # by address
        self._kept: list[object] = []

    def buffer(self, buffer: object) -> Value:
        """A pointer to its start. It must not overlap another."""
        return self.memory(self._symbol(address_of(buffer), buffer))

    def call(
        self, code: Function, function: Any, args: Sequence[Value | Object], *, answers: bool
    ) -> tuple[Value, Value]:
        """Whether it succeeded, and its result. A compiled function is called as native code."""
        plain = [
            a.value if isinstance(a, Object) and isinstance(a.value, int | Record) else a
            for a in args
        ]
        if found := direct_call(function, plain, str):
            self._kept.append(function)
            words = [
                w
                if isinstance(w, str)
                else str(int(w))
                if isinstance(w, int)
                else self._word(self.buffer(w))
                for w in found[1]
            ]
            return self._call(code, found[0], words)
        known = [Object(int(a)) if isinstance(a, str) and a.isdigit() else a for a in args]
        vector = code.scratch(len(known))
        for n, arg in enumerate(known):
            word = self._object(arg.value) if isinstance(arg, Object) else arg
            code.do(f"store i64 {word}, ptr {code.offset(vector, n, 'i64')}")
        boxed = self.constant(bytes(not isinstance(arg, Object) for arg in known))
        start = code.value(f"ptrtoint ptr {vector} to i64")
        words = [
            self._object(function),
            start,
            str(len(known)),
            self._word(boxed),
            str(int(answers)),
        ]
        return self._call(code, entry(runtime.call_with_words), words)

    def load(self, level: int) -> Code:
        text, addresses = self.text(), {name: at for at, name in self._symbols.items()}
        code = from_text(text, addresses.__getitem__, level)
        code.kept = self._kept
        return code

    def _call(self, code: Function, address: int, words: Sequence[Value]) -> tuple[Value, Value]:
        target, passed = self.function(self._symbol(address)), ", ".join(f"i64 {w}" for w in words)
        answer = code.value(f"call {ANSWER} {target}({passed})")
        return code.value(f"icmp eq i64 {code.part(ANSWER, answer, 1)}, 0"), code.part(
            ANSWER, answer, 0
        )

    def _object(self, thing: object) -> Value:
        return self._word(self.memory(self._symbol(id(thing), thing)))

    def _word(self, pointer: Value) -> Value:
        return f"ptrtoint (ptr {pointer} to i64)"

    def _symbol(self, address: int, owner: object = None) -> str:
        if address not in self._symbols:
            self._symbols[address] = f"host.{len(self._symbols)}"
            self._kept.append(owner)
        return self._symbols[address]
