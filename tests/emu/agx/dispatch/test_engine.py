"""Whole shaders: published ones, the examples, control flow, faults, and the tiers together."""

import random
from contextlib import suppress

import numpy
import pytest
import shaders

import emu
from emu.agx.dispatch import engine as dispatching
from emu.agx.encodings import stream
from emu.agx.semantics.table import COMPUTES

both = pytest.mark.parametrize("isa", stream.ENCODINGS)


@pytest.mark.parametrize(("engine", "every"), [("python", 1), ("llvm", 11)])
def test_published_shaders_give_their_outputs(engine, every):
    for row in shaders.shared_rows("numeric")[::every]:
        slots = [buffer["uniform"] // 2 for buffer in row["buffers"]]
        run = emu.Session(bytes.fromhex(row["code"]), engine=engine, isa=row["isa"]).run(
            buffers={
                n: bytes.fromhex(b["hex"]) for n, b in zip(slots, row["buffers"], strict=True)
            },
            **{key: row[key] for key in ("uniforms", "grid", "threadgroup")},
            entry=row.get("entry", 0),
        )
        for expected in row["expected"]:
            assert run.buffers[slots[expected["buffer"]]].hex().startswith(expected["hex"]), row[
                "name"
            ]


@both
def test_the_examples_agree_with_numpy(isa, engine):
    chance = numpy.random.default_rng(0)
    values, a, b = (chance.random(shape, "f4") for shape in ((3, 128), (9, 5), (5, 13)))
    session = shaders.session(shaders.example("reduce.s", isa), isa, engine)
    buffers = {0: values, 1: numpy.zeros(3, "f4")}
    run = session.run(buffers=buffers, uniforms={"u4l": 0}, grid=384, threadgroup=128)
    assert run.buffers[1] == pytest.approx(values.sum(1), 1e-6)
    session = shaders.session(shaders.example("matmul.s", isa), isa, engine)
    buffers = {0: a, 1: b, 2: numpy.zeros((9, 13), "f4")}
    run = session.run(
        buffers=buffers, uniforms={"u6": 5, "u7": 13}, grid=(13, 9), threadgroup=(8, 8)
    )
    assert run.buffers[2] == pytest.approx(a @ b, 1e-6)


COLLATZ = """
    push true, 2
next:
    cmp flag0, ult, r0, 2
    push flag0, 1
    break 3, loops=1
    pop 1
    cmp flag1, test, r0, 1
    push flag1, 1
    imad r0, r0, 3, 1
    else true, 1
    shr r0, r0, 1
    pop 1
    iadd r8, r8, 1
    while true, 2
    jmp.any next
    pop 2
"""


def collatz(n):
    return 0 if n < 2 else 1 + collatz(3 * n + 1 if n % 2 else n // 2)


def test_lanes_leave_a_loop_one_by_one():
    found = shaders.compute(COLLATZ, [(n,) for n in range(40)])
    assert [row[0] for row in found] == list(map(collatz, range(40)))


def test_a_run_moves_between_the_tiers_unseen(monkeypatch):
    given = numpy.arange(4 * 70, dtype="u4")
    runs = [shaders.session(shaders.around(COLLATZ)).run(buffers={0: given, 1: given}, grid=70)]
    monkeypatch.setattr(dispatching, "_SLICE", 50)
    monkeypatch.setattr(dispatching.Engine, "_patience", lambda *_: 1e-9)
    session = shaders.session(shaders.around(COLLATZ), engine="auto")
    runs.append(session.run(buffers={0: given, 1: given}, grid=70))
    assert len({(run.instructions, run.buffers[1].tobytes()) for run in runs}) == 1


@both
def test_calls_nest_and_a_constant_program_runs_first(isa, engine):
    source = """
        mov r0, 21
        mov u9, r0
        end
    double:
        iadd r10, r10, r10
        ret
    twice:
        call double
        call double
        ret
        mov r10, u9
        call twice
        st.dev r10, u0..u1, 0
        end"""
    run = shaders.session(source, isa, engine).run(buffers={0: bytes(4)}, grid=64)
    assert (run.buffers[0], run.instructions) == (b"\x54\0\0\0", 3 + 2 * 11)


@pytest.mark.parametrize(
    ("lines", "kind", "words", "thread"),
    [
        (
            "ld.dev r1, u0..u1, r0, scale=4",
            "memory",
            "offset 160 is outside buffer 0, which has 160",
            40,
        ),
        ("st.dev r1, u0..u1, r0, scale=4, offset=-4", "memory", "offset -4 is outside buffer 0", 0),
        ("ld.dev r1, u0..u1, r0", "memory", "not aligned", 1),
        ("ld.dev r1, r2..r3, 0", "memory", "at 0x0 is in no buffer", 0),
        ("mov r2, 0x7ffc\nst.tg r1, u8l, r2l, offset=4", "memory", "outside threadgroup memory", 0),
        ("ld.dev r1, u2..u3, 0", "uniform", "u2..u3 was not given.*--buffer 1=FILE", 0),
        ("iadd r1, r1, u9", "uniform", "u9 was not given.*--uniform u9=VALUE", 0),
        ("cmp flag0, ult, r0, 35\npush flag0, 1\nbarrier", "barrier", "not all threads reach", 35),
        ("cmp flag0, ult, r0, 32\npush flag0, 1\nbarrier", "barrier", r"\(32, 0, 0\) has ended", 0),
        ("again: jmp.any again", "budget", "budget of 100 instructions", 0),
        (
            "iadd r1, r1, r2 {m:0x20000000000000000000}",
            "instruction",
            "bits 0x20000000000000000000 of this iadd",
            0,
        ),
        ("get.sr r1, sr99", "instruction", "special register sr99", 0),
        ("tex r4", "instruction", "what this tex computes", 0),
        ("unknown/10 {m:0x5f}", "instruction", "what this instruction computes", 0),
        ("mov u12, r0", "instruction", "different values", 1),
    ],
)
def test_a_fault_names_the_instruction_and_the_thread(engine, lines, kind, words, thread):
    session = shaders.session(
        f"get.sr r0, sr_grid_x\n{lines}\nend", engine=engine, max_instructions=100
    )
    with pytest.raises(emu.Fault, match=f"(?s){words}") as caught:
        session.run(buffers={0: bytes(160)}, uniforms={"u8": 0}, grid=64)
    assert caught.value.kind == kind and caught.value.reason.endswith(f"in thread ({thread}, 0, 0)")
    assert caught.value.pc == list(session.image.instructions)[-2].pc


def test_the_report_says_what_a_result_rests_on():
    source = "rcp r0, r0\nst.tg r0, u0l, 0\npush false, 1\nlog2 r0, r0\nend"
    session = shaders.session(source)
    session.run(grid=1, uniforms={"u0": 0})
    inferred, estimated = session.report()["notes"]
    assert inferred.endswith("only inferred: st.tg") and estimated.endswith("last bits: rcp")


@both
def test_the_tiers_agree_on_every_form_with_random_operands(isa):
    encoding, chance = stream.encoding_named(isa), random.Random(2)
    forms = [form for form in encoding.forms if form.mnemonic in COMPUTES and not form.space]
    given = numpy.random.default_rng(2).integers(0, 2**32, (40, 32), "u4")
    inputs = {
        "buffers": {0: given},
        "uniforms": {f"u{n}": 7 * n for n in range(2, 256)},
        "grid": 40,
    }
    load, store = (
        shaders.assemble(
            "get.sr r40, sr_grid_x\nshl r40, r40, 3\n"
            + "".join(
                f"{name} r{n}..r{n + 3}, u0..u1, r40, scale=16, offset={4 * n}\n"
                for n in range(0, 32, 4)
            )
            + "end" * (name == "st.dev"),
            isa,
        )
        for name in ("ld.dev", "st.dev")
    )

    def run(code, engine):
        return emu.Session(load + code + store, engine=engine, isa=isa).run(**inputs).buffers[0]

    runnable = []
    for form in chance.sample(forms, 100):
        word = chance.getrandbits(8 * form.size) & chance.getrandbits(8 * form.size)
        decoded = form.decode(word & ~form.fixed.mask | form.fixed.value)
        if decoded and not form.writes:
            raw = form.encode(decoded.values).to_bytes(form.size, "little")
            with suppress(emu.Fault):
                run(b"".join([*runnable[-8:], raw]), "python")
                runnable.append(raw)
    assert len(runnable) > 15
    for start in range(0, len(runnable), 12):
        outcomes = []
        for engine in ("python", "llvm"):
            try:
                outcomes.append(run(b"".join(runnable[start : start + 12]), engine).tobytes())
            except emu.Fault as fault:
                outcomes.append(str(fault))
        assert outcomes[0] == outcomes[1]
