"""Loads, stores and atomics."""

import operator

import numpy
import pytest
import shaders

import emu

DATA = numpy.random.default_rng(0).integers(0, 256, 1024, "u1")


@pytest.mark.parametrize("threads", [32, 21])
@pytest.mark.parametrize(
    ("data", "options", "kind", "places"),
    [
        ("r4..r6", "scale=16, offset=4", "u4", [1, 2, 3]),
        ("r4..r5", "scale=8", "u4", [0, 1]),
        ("r4..r5", "scale=16, elements=yw", "u4", [1, 3]),
        ("r4h..r5h", "scale=8, i16", "u2", [0, 1, 2]),
        ("r4l", "i8", "u1", [0]),
        ("r4l", "scale=2, i8, elements=xy", "u1", [0, 1]),
        ("r4", "scale=4, i8, elements=xyz", "u1", [0, 1, 2]),
    ],
)
def test_a_copy_moves_just_its_elements(engine, threads, data, options, kind, places):
    source = f"""
        get.sr r0, sr_grid_x
        ld.dev {data}, u0..u1, r0, {options}
        st.dev {data}, u2..u3, r0, {options}
        end"""
    run = shaders.session(source, engine=engine).run(buffers={0: DATA, 1: DATA * 0}, grid=threads)
    stride = int(options.partition("scale=")[2].split(",")[0] or 1) // int(kind[1])
    expected, moved = (DATA * 0).view(kind), numpy.add.outer(numpy.arange(threads) * stride, places)
    expected[moved] = DATA.view(kind)[moved]
    assert run.buffers[1].tobytes() == expected.tobytes()


def test_lanes_can_point_into_different_buffers_and_the_lowest_store_wins(engine):
    source = """
        get.sr r0, sr_grid_x
        sel r2, test, r0, 1, u0, u2
        sel r3, test, r0, 1, u1, u3
        st.dev r0, r2..r3, 0
        end"""
    run = shaders.session(source, engine=engine).run(buffers={0: b"????", 1: b"????"}, grid=8)
    assert run.buffers == {0: b"\1\0\0\0", 1: b"\0\0\0\0"}


def test_each_thread_has_its_own_stack():
    lines = "st.stack r0..r1, 2, scale=4\nld.stack r8, r2, scale=4"
    assert [row[0] for row in shaders.compute(lines, [(5, 6, 2), (7, 8, 3)])] == [5, 8]
    with pytest.raises(emu.Fault, match=r"outside the stack.*thread \(1, 0, 0\)"):
        shaders.compute(lines, [(5, 6, 2), (7, 8, 4096)])


def signed(word):
    return (word ^ 2**31) - 2**31


@pytest.mark.parametrize(
    ("name", "function"),
    {
        **{name: getattr(operator, name) for name in ("add", "sub", "xor")},
        "and": operator.and_,
        "or": operator.or_,
        "umin": min,
        "umax": max,
        "smin": lambda *words: min(words, key=signed),
        "smax": lambda *words: max(words, key=signed),
        "xchg": lambda old, word: word,
        "cmpxchg": lambda old, word: word if old == 5 else old,
    }.items(),
)
def test_atomics_take_turns(name, function):
    words = DATA.view("u4")[:40].tolist()
    lines = f"""
        and r4l, r20l, 3
        st.tg r1, u4l, r4l, scale=4
        barrier
        atom r8, {name}, u4l, r4l, {"r0..r1" if name == "cmpxchg" else "r0"}, scale=4"""
    cells, expected = [5] * 4, []
    for thread, word in enumerate(words):
        expected.append(cells[thread % 4])
        cells[thread % 4] = function(cells[thread % 4], word) % 2**32
    given = numpy.array([[word, 5, 0, 0] for word in words], "u4")
    for isa, engine in (("apple9", "llvm"), ("apple10", "python")):
        session = shaders.session(shaders.around(lines), isa, engine)
        run = session.run(buffers={0: given, 1: given}, uniforms={"u4": 0}, grid=40)
        assert run.buffers[1][:, 0].tolist() == expected


def test_a_histogram_in_device_memory(engine):
    source = """
        get.sr r0, sr_grid_x
        ld.dev r1l, u0..u1, r0, i8
        mov r1h, 0
        mov r2, 1.0
        atom fadd, u2..u3, r1, r2, scale=4, offset=4
        end"""
    buffers = {0: DATA, 1: numpy.zeros(257, "f4")}
    run = shaders.session(source, engine=engine).run(buffers=buffers, grid=200)
    assert run.buffers[1].tolist() == [0, *numpy.bincount(DATA[:200], minlength=256)]
