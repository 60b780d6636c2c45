"""Probes whose functions are compiled, held against the same functions run as Python."""

import sys

import pytest
from processes import ISAS, X86, cases, run, tool

from emu import Arg, IPoint, jit


class Digest(jit.Record):
    value: jit.u64
    calls: jit.u64

    @jit.compiled
    def see(self, pc: int, address: int, writes: bool, weight: int) -> None:
        self.value = self.value * 31 + (pc ^ address) + writes * weight
        self.calls += 1

    @jit.compiled
    def see_many(self, a: int, b: int, c: int, d: int, e: int, f: int, g: int, h: int) -> None:
        self.value = self.value * 31 + a + 2 * b + 3 * c + 5 * d + 7 * e + 11 * f + 13 * g + 17 * h
        self.calls += 1

    @jit.compiled
    def refuse(self, limit: int) -> None:
        self.calls += 1
        if self.calls == limit:
            raise ValueError("enough")


def watching(function, *args):
    def on_ins(ins):
        if ins.is_load or ins.is_store:
            ins.insert_call(IPoint.BEFORE, function, *args)

    return tool(on_ins=on_ins)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize(
    ("method", "args"),
    [
        ("see", (Arg.PC, Arg.MEM_ADDRESS, Arg.MEM_IS_WRITE, (1 << 64) - 3)),
        ("see_many", (1, Arg.PC, 3, Arg.MEM_SIZE, Arg.reg("sp") + 8, 6, Arg.MEM_ADDRESS, 8)),
    ],
)
def test_a_compiled_probe_gets_the_same_values_and_never_enters_python(isa, method, args):
    compiled, plain, entered = Digest(), Digest(), set()
    run(cases(isa), "work", tools=[watching(lambda *a: getattr(plain, method)(*a), *args)])
    sys.setprofile(lambda frame, event, _: entered.add(frame.f_code.co_name))
    try:
        run(cases(isa), "work", tools=[watching(getattr(compiled, method), *args)])
    finally:
        sys.setprofile(None)
    assert (compiled.value, compiled.calls) == (plain.value, plain.calls)
    assert plain.calls > 100 and "on_ins" in entered and method not in entered


def test_its_exception_ends_the_run_at_once():
    digest = Digest()
    with pytest.raises(ValueError, match="enough"):
        run(X86, "work", tools=[watching(digest.refuse, 50)])
    assert digest.calls == 50
