import pytest
import shaders
from shaders import IF_ELSE, NESTED_LOOPS

import emu

both = pytest.mark.parametrize("isa", ["apple9", "apple10"])


@both
def test_a_masked_write_kills_nothing(isa):
    first, _, _, _, masked, *_ = shaders.instructions(IF_ELSE, isa)
    assert (first.kills, first.is_predicated) == (("r1",), False)
    assert (masked.writes, masked.kills, masked.is_predicated) == (("r1",), (), True)
    session = emu.Session(shaders.program(IF_ELSE, isa), ["deadwrites"])
    session.run()
    assert session.finish()["deadwrites"]["dead"] == 0


@both
def test_a_write_to_one_half_leaves_the_other_alive(isa):
    source = "mov r1, 300\nmov r1l, 0\nst.dev r1, u0..u1, 0\nend"
    session = emu.Session(shaders.program(source, isa), ["deadwrites"])
    session.run()
    assert [(s["pc"], s["register"]) for s in session.finish()["deadwrites"]["sites"]] == [
        (0, "r1l")
    ]


@both
def test_dependencies_follow_one_lane(isa):
    listing = shaders.instructions(IF_ELSE, isa)
    before, _, _, _, then_r1, then_r2, _, _, otherwise, _, store, _ = listing
    assert otherwise.details["depends_on"] == [[before.pc, "r1"]]
    expected = [[before.pc, "r1"], [then_r1.pc, "r1"], [then_r2.pc, "r2"], [otherwise.pc, "r2"]]
    assert store.details["depends_on"] == expected


@both
def test_a_loop_without_a_push_is_masked_from_its_head(isa):
    listing = shaders.instructions(NESTED_LOOPS, isa)
    assert [ins.details["mask_depth"] for ins in listing] == [1, 2, 2, 2, 2, 1, 1, 1, 0, 0]
    outer, inner = listing[0].details["regions"]
    assert (outer["kind"], outer["push"], outer["pop"]) == ("loop", None, listing[7].pc)
    assert (inner["kind"], inner["push"], inner["pop"]) == ("loop", 0, listing[4].pc)
