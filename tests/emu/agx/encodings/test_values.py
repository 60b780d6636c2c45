"""Decoded instructions, as an executor sees them."""

import pytest
import shaders
from hypothesis import given
from hypothesis import strategies as st

from emu.agx.encodings.meanings import Kind
from emu.agx.encodings.operands import Role
from emu.agx.encodings.stream import ENCODINGS, encoding_named
from emu.agx.encodings.values import Register

both = pytest.mark.parametrize("isa", ENCODINGS)


def decode(line, isa):
    return encoding_named(isa).decode(shaders.assemble(line, isa))


def parts(register):
    return register.file, register.first, register.count, register.marks


@both
def test_a_load_has_registers_options_and_a_meaning(isa):
    load = decode("ld.dev r4..r6, u2..u3, r1.last, scale=16, offset=8, slot=2, wait=1", isa)
    assert [parts(one) for one in load.operands(Role.RESULT)] == [("r", 8, 6, ())]
    assert list(map(parts, load.operands(Role.SOURCE))) == [("u", 4, 4, ()), ("r", 2, 2, ("last",))]
    assert (load.options, load.number(Role.WAIT)) == ({"scale": 16, "offset": 8, "slot": 2}, 0b10)
    assert (load.form.meaning.kind, load.form.meaning.space) == (Kind.LOAD, "device")


@both
def test_conditions_flags_and_constants_have_their_parts(isa):
    flag, condition, half, constant = decode("cmp flag3, !flt, r1h, -0.5", isa).values[:4]
    assert (flag.number, condition.name, condition.inverted) == (3, "flt", True)
    assert (parts(half), constant.real) == (("r", 3, 1, ()), -0.5)
    (flag,) = decode("push !flag2, 1", isa).operands(Role.SOURCE)
    assert (flag.number, flag.inverted) == (2, True)
    assert decode("get.sr r9, sr_local_y, slot=1", isa).values[1].number == 37
    assert decode("mov r0, 1.5", isa).values[1].number == 0x3FC00000
    assert decode("jmp.any .-0x20", isa).number(Role.TARGET) == -32
    assert decode("fadd r0, r1, r2, sat", isa).options == {"sat": True}


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("fadd r0, r1, 2", "fadd r0, r1, 2.0"),
        ("fadd r0, r1, -0", "fadd r0, r1, -0.0"),
        ("mov r0, -0", "mov r0, 0"),
        ("mov r0, -1", "mov r0, 0xffffffff"),
    ],
)
def test_a_number_is_read_as_its_place_wants(typed, meant):
    assert shaders.assemble(typed) == shaders.assemble(meant)


@given(st.integers(0, 200), st.integers(1, 16))
def test_a_register_names_exactly_its_halves(first, count):
    wanted = {f"r{half // 2}{'lh'[half % 2]}" for half in range(first, first + count)}
    register = Register("r", first, count)
    assert shaders.halves(register.storage) == wanted
    lone = {name[:-1] for name in wanted if not {name[:-1] + "l", name[:-1] + "h"} <= wanted}
    assert set(register.halved) == lone
