"""Shuffles, ballots, reductions, special registers and matrices, against NumPy."""

import itertools

import numpy
import pytest
import shaders

import emu

LANES = numpy.arange(32)
WORDS = numpy.random.default_rng(0).integers(0, 2**32, 32, "u4")
ACTIVE = LANES % 3 != 1


def masked(line, words):
    """What the `ACTIVE` lanes get."""
    lines = f"cmp flag0, ugt, r1, 0\npush flag0, 1\n{line}\npop 1"
    found = numpy.array(shaders.compute(lines, list(zip(words, ACTIVE, strict=True))), "u4")[:, 0]
    assert not found[~ACTIVE].any()
    return found[ACTIVE]


@pytest.mark.parametrize(
    ("scope", "width", "prefix"), [("simd", 32, 0), ("simd", 32, 1), ("quad", 4, 1)]
)
@pytest.mark.parametrize(
    ("name", "function", "kind", "start"),
    [
        ("iadd", numpy.add, "u4", 0),
        ("and", numpy.bitwise_and, "u4", 2**32 - 1),
        ("xor", numpy.bitwise_xor, "u4", 0),
        ("smin", numpy.minimum, "i4", 2**31 - 1),
        ("umax", numpy.maximum, "u4", 0),
        ("fadd", numpy.add, "f4", 0),
        ("fmul", numpy.multiply, "f4", 1),
        ("fmax", numpy.maximum, "f4", -numpy.inf),
    ],
)
def test_reductions_take_the_active_lanes(scope, width, prefix, name, function, kind, start):
    values = (2.0 ** (WORDS % 3) * (-1) ** LANES).astype("f4") if kind == "f4" else WORDS.view(kind)
    expected = []
    for lane in LANES[ACTIVE]:
        among = ACTIVE & (LANES // width == lane // width) & ((lane > LANES) | (not prefix))
        expected.append(function.reduce(values[among], dtype=kind, initial=start))
    found = masked(f"{scope}.{name} r8, r0{', prefix' * prefix}", values.view("u4"))
    assert found.view(kind).tolist() == expected


@pytest.mark.parametrize(
    ("line", "sources"),
    [
        ("simd.shuffle r8, r0, 5", LANES * 0 + 5),
        ("simd.shuffle.xor r8, r0, 9", LANES ^ 9),
        ("simd.shuffle.up r8, r0, 3", numpy.where(LANES < 3, LANES, LANES - 3)),
        ("simd.shuffle.down r8, r0, 3", numpy.where(LANES > 28, LANES, LANES + 3)),
        ("simd.shuffle r8, r0, r1l", 28 - LANES // 4 * 4),
        ("quad.shuffle r8, r0, 2", LANES & 28 | 2),
        ("simd.rotate.down r8, r0, 3", (LANES + 3) % 32),
    ],
)
def test_shuffles(line, sources):
    found = shaders.compute(line, list(zip(WORDS, sources, strict=True)))
    assert [row[0] for row in found] == WORDS[sources].tolist()


def test_a_shuffle_that_the_compiler_avoids_is_a_fault():
    with pytest.raises(emu.Fault, match="low two bits"):
        shaders.compute("simd.shuffle r8, r0, r1l", [(lane, 31 - lane) for lane in range(32)])


def test_ballots_and_ranks():
    passing = sum(1 << int(lane) for lane in LANES[ACTIVE & (WORDS.view("i4") > 0)])
    assert set(masked("simd.ballot r8, sgt, r0, 0", WORDS)) == {passing}
    assert masked("get.sr r8, sr21", WORDS).tolist() == list(range(ACTIVE.sum()))
    assert set(masked("get.sr r8, sr23", WORDS)) == {ACTIVE.sum()}


def test_positions_in_a_grid_with_ragged_edges(engine):
    names = [
        f"sr_{name}_{axis}" for name in ("grid", "local", "group", "group_size") for axis in "xyz"
    ]
    names += ["sr39", "sr5", "sr_simd_elem", "sr40"]
    lines = [f"get.sr r{n}, {name}" for n, name in enumerate(names)]
    lines += ["imad r20, r2, 7, r1", "imad r20, r20, 11, r0", "shl r20, r20, 2"]
    lines += [
        f"st.dev r{n}..r{n + 3}, u0..u1, r20, scale=16, offset={4 * n}" for n in (0, 4, 8, 12)
    ]
    grid, full = numpy.array([11, 7, 5]), numpy.array([4, 5, 3])
    session = shaders.session("\n".join([*lines, "end"]), engine=engine)
    found = session.run(buffers={0: numpy.zeros((5, 7, 11, 16), "u4")}, grid=grid, threadgroup=full)
    for place in itertools.product(*map(range, grid)):
        group, local = divmod(numpy.array(place), full)
        size = numpy.minimum(full, grid - group * full)
        index = local[0] + size[0] * (local[1] + size[1] * local[2])
        expected = [*place, *local, *group, *size, index, *divmod(index, 32), 4]
        assert found.buffers[0][place[::-1]].tolist() == expected


def test_a_matrix_multiply_of_halves():
    a, b, c = numpy.random.default_rng(1).integers(-8, 8, (3, 8, 8)).astype("f2")
    rows, columns = LANES // 16 * 4 + LANES // 2 % 4, LANES // 8 % 2 * 2 + LANES % 2
    given = numpy.transpose([matrix.view("u4")[rows, columns] for matrix in (a, b, c)])
    found = [row[0] for row in shaders.compute("simd.mma r8, r0, r1, r2", given.tolist())]
    assert found == (a @ b + c).view("u4")[rows, columns].tolist()


@pytest.mark.parametrize("options", ["", ", transpose.a, transpose.b"])
def test_a_tensor_multiply_by_the_published_layouts(engine, options):
    a, b, c = numpy.random.default_rng(1).integers(-8, 8, (3, 16, 16))
    halves, floats = numpy.zeros((2, 32, 8), "f2"), numpy.zeros((2, 32, 8), "f4")

    def holder(r, c):
        return 16 * (r // 8) + 8 * (c // 8) + r // 2 % 4 * 2 + c // 4 % 2, 4 * (r % 2) + c % 4

    for i, j in itertools.product(range(16), repeat=2):
        floats[0][holder(i, j)], floats[1][holder(i, j)] = c[i, j], (a @ b + c)[i, j]
        if options:
            halves[0][j // 4 % 2 * 16 + i % 2 * 8 + j % 4 * 2 + i // 8, j // 8 * 4 + i // 2 % 4] = (
                a[i, j]
            )
            halves[1][holder(2 * j % 16 + j // 8, i)] = b[i, j]
        else:
            halves[0][holder(i, j)], halves[1][holder(2 * i % 16 + i // 8, j)] = a[i, j], b[i, j]
    source = f"""
        get.sr r20, sr_grid_x
        iadd r21, r20, r20
        ld.dev r0..r3, u0..u1, r20, scale=16
        ld.dev r4..r7, u0..u1, r20, scale=16, offset=512
        ld.dev r8..r11, u2..u3, r21, scale=16
        ld.dev r12..r15, u2..u3, r21, scale=16, offset=16
        tensor.mac r8..r15, r0..r3, r4..r7, r8..r15{options}
        st.dev r8..r11, u2..u3, r21, scale=16
        st.dev r12..r15, u2..u3, r21, scale=16, offset=16
        end"""
    run = shaders.session(source, "apple10", engine).run(buffers={0: halves, 1: floats[0]}, grid=32)
    assert (run.buffers[1] == floats[1]).all()
