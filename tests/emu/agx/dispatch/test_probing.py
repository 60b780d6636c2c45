"""What tools see of a dispatch, live and in a replay."""

import numpy
import pytest
import shaders

import emu
from emu import Arg, IPoint, Tool

ODD = """
    get.sr r0, sr_grid_x
    cmp flag0, test, r0, 1
    push flag0, 1
    imul r1, r0, 3
    st.dev r1, u0..u1, r0, scale=4
    pop 1
    end
"""
REDUCTION = {
    "buffers": {0: numpy.arange(256, dtype="f4"), 1: bytes(8)},
    "uniforms": {"u4l": 0},
    "grid": 256,
    "threadgroup": 128,
}


class At(Tool):
    """Keeps the arguments of a probe, or what a function makes of them."""

    def __init__(self, mnemonic, point, *args, function=lambda *values: values, when=None):
        self.mnemonic, self.probe, self.when, self.seen = (
            mnemonic,
            (point, self.see, *args),
            when,
            [],
        )
        self.function = function

    def on_ins(self, ins):
        if ins.mnemonic == self.mnemonic:
            ins.insert_call(*self.probe, when=self.when)

    def see(self, *values):
        self.seen.append(self.function(*values))


def run_odd(engine, *tools, **settings):
    with shaders.session(ODD, engine=engine, tools=tools, **settings) as session:
        return session.run(buffers={0: numpy.zeros(36, "u4")}, grid=36)


def test_values_come_for_each_active_lane_and_the_rest_once_for_a_group(engine):
    place = Arg.GRID_INDEX, Arg.SIMD_GROUP, Arg.LANE
    stores = At(
        "st.dev", IPoint.AFTER, *place, Arg.MEM_ADDRESS, Arg.MEM_SIZE, Arg.MEM_VALUE, "text"
    )
    products = At("imul", IPoint.AFTER, Arg.reg("r1") + 1, when=Arg.reg("r0l") > 32)
    masks = At("imul", IPoint.BEFORE, Arg.ACTIVE_MASK)
    run_odd(engine, stores, products, masks)
    expected = [(n, *divmod(n, 32), 2**40 + 4 * n, 4, 3 * n, "text") for n in range(1, 36, 2)]
    assert (stores.seen, products.seen) == (expected, [(100,), (106,)])
    assert masks.seen == [(0xAAAAAAAA,), (0b1010,)]


def test_a_context_shows_and_changes_lanes_and_a_replay_does_it_again(engine, tmp_path):
    def meddle(context):
        seen = context.active_mask, context.lanes("r1")[:4], context.registers["r1"]
        context.registers["r1h"] = 1
        context.registers["r1[3]"] = 7
        return seen

    tool, trace = At("st.dev", IPoint.BEFORE, Arg.CONTEXT, function=meddle), tmp_path / "run.trace"
    run = run_odd(engine, tool, trace=trace)
    assert tool.seen[0] == (0xAAAAAAAA, [0, 3, 0, 9], 3) and tool.seen[1][0] == 0b1010
    assert run.buffers[0][:6].tolist() == [0, 0x10003, 0, 7, 0, 0x1000F]
    values = At("st.dev", IPoint.AFTER, Arg.MEM_VALUE)
    for session in emu.replay(trace, lambda: [values]):
        assert session.report()["threads"] == 36
    assert [value for (value,) in values.seen] == run.buffers[0][1::2].tolist()


def test_a_tool_can_stop_a_run_and_its_errors_come_through(engine):
    run = run_odd(
        engine, At("imul", IPoint.BEFORE, Arg.CONTEXT, function=lambda c: c.stop()), "reglife"
    )
    assert (run.stopped, run.instructions, run.buffers[0].any()) == (True, 4, False)
    with pytest.raises(ZeroDivisionError):
        run_odd(engine, At("imul", IPoint.BEFORE, 0, function=lambda zero: 1 // zero))


def test_bundled_tools_follow_the_path_that_ran_on_both_tiers():
    tools = "inscount coverage deadwrites:memory=true reglife memtrace profile branches calltrace"
    results = []
    for engine in ("python", "llvm"):
        session = shaders.session(shaders.example("reduce.s"), "apple9", engine, tools.split())
        session.run(**REDUCTION)
        results.append(session.finish())
    assert results[0] == results[1]
    rounds, groups, found = 7, 8, results[0]
    assert found["inscount"]["instructions"] == groups * (6 + 12 * rounds + 7)
    assert (found["memtrace"]["reads"], found["memtrace"]["writes"]) == (256 + 254, 256 + 254 + 2)
    assert found["reglife"]["registers"]["r4l"]["max_lifetime"] == 5 + 12 * rounds + 1


def test_a_tool_that_asks_for_no_values_sees_each_groups_path_whole(engine):
    class Path(Tool):
        def __init__(self):
            self.pcs = []

        def on_ins(self, ins):
            ins.insert_call(IPoint.BEFORE, self.pcs.append, Arg.PC)

    path, turns = Path(), At("barrier", IPoint.BEFORE, Arg.SIMD_GROUP)
    shaders.session(shaders.example("reduce.s"), "apple9", engine, [path, turns]).run(**REDUCTION)
    assert path.pcs == path.pcs[:97] * 8
    assert turns.seen == [(0,), (1,), (2,), (3,)] * 14


def test_a_fault_between_barriers_leaves_tools_consistent(engine):
    source = "get.sr r0, sr_grid_x\nbarrier\nld.dev r1, u0..u1, r0, scale=4\nbarrier\nend"
    session = shaders.session(source, "apple9", engine, ["inscount", "profile", "deadwrites"])
    with pytest.raises(emu.Fault, match=r"thread \(40, 0, 0\)"):
        session.run(buffers={0: bytes(160)}, grid=96)
    found = session.finish()
    assert found["inscount"]["instructions"] == found["profile"]["instructions"] == 4 + 3 + 2
