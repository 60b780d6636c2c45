"""Liveness, pressure, dead writes and def-use edges."""

import needs
import pytest
import random_programs
import shaders
from hypothesis import given, settings
from hypothesis import strategies as st
from listings import routines

import emu
from emu.instrument.image import Architecture, Image, Instruction, Routine
from emu.instrument.instruction import Flow, Operation

MACHINE = Architecture(
    "toy",
    registers=("a", "b", "c", "low", "high", "result", "saved"),
    argument_registers=("a",),
    return_registers=("result",),
    saved_registers=("saved",),
    halves=(("low", "high"),),
)
RETURN = {"flow": Flow.RETURN}


def write(register):
    return {"writes": (register,), "kills": (register,)}


def toy(*operations):
    """A routine of one-byte instructions."""

    def decode(routine):
        return [
            Instruction(routine, pc, b"\0", Operation(**fields), fields.get("target"))
            for pc, fields in enumerate(operations)
        ]

    image = Image("toy", MACHINE)
    image.set_routines([Routine(image, "main", 0, len(operations), decode)])
    return image.routines[0].cfg


def dead(cfg):
    return [(found.pc, found.register) for found in cfg.dead_writes]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("r0 = 1\nr0 = 2\nexit", [(0, "r0")]),
        ("r0 = 1\nif r1 == 0 goto +1\nr0 = 2\nexit", []),
        (
            "r1 = 1\nr3 = 1\nr6 = 1\ncall bpf_map_lookup_elem\nr0 = r6\nexit",
            [(8, "r3"), (24, "r0")],
        ),
        ("r1 = 1\nr2 = 2\ncall f\nexit\nf: r0 = r1\nexit", [(8, "r2")]),
        ("r0 = 1\ncall f\nexit\nf: exit", []),
        ("r0 = 1\ncall f\nexit\nf: r0 = 2\nexit", [(0, "r0")]),
        ("r6 = 1\ncall f\nr0 = r6\nexit\nf: r6 = 2\nr0 = 0\nexit", [(32, "r6")]),
        ("r7 = 1\ncall f\nexit\nf: r0 = r7\nexit", []),
        ("r7 = 1\ncall f\nexit\nf: if r1 == 0 goto +1\ncall f\nexit", []),
        ("r7 = 1\ncallx r1\nexit", []),
        ("r7 = 1\ngoto +100", []),
        ("r7 = 1\n.quad 0xff", []),
        ("r6 = 0\ntop: r0 = r6\nr6 += 1\nif r0 < 9 goto top\nexit", []),
    ],
)
def test_dead_writes_follow_ebpfs_convention(text, expected):
    assert [found for routine in routines(text) for found in dead(routine.cfg)] == expected


def test_dead_writes_follow_a_native_convention():
    assert dead(toy(write("saved"), write("b"), write("b"), RETURN)) == [(1, "b")]
    returning = toy(write("saved"), write("result"), write("b"), RETURN)
    assert set(returning.liveness.after(returning.blocks[0])) == {"saved", "result"}
    assert dead(toy(write("b"), {"known": False}, RETURN)) == []
    assert dead(toy(write("b"), {"flow": Flow.JUMP})) == []
    assert dead(toy(write("b"), {"flow": Flow.CALL}, RETURN)) == []
    assert dead(toy(write("result"), {"writes": ("result",)}, RETURN)) == []
    assert dead(toy(write("flags"), RETURN)) == []


def test_liveness_and_pressure():
    (main,) = routines("r2 = 1\nr3 = 2\nr2 += r3\nr2 += r1\nr0 = r2\nexit")
    liveness, add = main.cfg.liveness, main.instructions[2]
    assert liveness.before(main.blocks[0]) == ("r1",)
    assert (liveness.before(add), liveness.after(add)) == (("r1", "r2", "r3"), ("r1", "r2"))
    assert list(main.cfg.pressure.values()) == [2, 3, 3, 2, 1, 1]


def test_pressure_counts_a_masked_write_from_where_it_is_and_halves_once():
    masked = toy(write("a"), {"reads": ("a",)}, {"writes": ("b",)}, {"reads": ("b",)}, RETURN)
    assert masked.max_pressure == 1
    assert toy(write("low"), write("high"), {"reads": ("low", "high")}, RETURN).max_pressure == 1


def test_blocks_after_an_indirect_jump_are_its_cases():
    cfg = toy({"flow": Flow.JUMP}, write("result"), RETURN, write("result"), RETURN)
    assert [(edge.target.pc, edge.kind) for edge in cfg.edges] == [(1, "indirect"), (3, "indirect")]


def test_a_run_of_predicated_instructions_is_one_conditional():
    (found,) = toy(write("a"), *[{"is_predicated": True}] * 2, RETURN).conditionals
    assert (found.kind, found.pc, found.rejoin) == ("predicated", 1, 3)


@st.composite
def toy_programs(draw):
    count, registers = draw(st.integers(1, 14)), st.sampled_from(("a", "b", "c"))
    computing = st.builds(
        lambda read, written, whole: (
            {"reads": (read,), "writes": (written,)} | {"kills": (written,) * whole}
        ),
        *(registers, registers, st.booleans()),
    )
    jumping = st.fixed_dictionaries(
        {"flow": st.sampled_from((Flow.BRANCH, Flow.JUMP)), "target": st.integers(0, count)}
    )
    clobbering = st.builds(lambda register: {"clobbers": (register,)}, registers)
    operations = st.one_of(computing, computing, jumping, clobbering)
    body = draw(st.lists(operations, min_size=count, max_size=count))
    return toy(*body, RETURN | {"clobbers": ("a", "b", "c")})


def readers(instructions, definition, register):
    """By walking every path."""
    found, seen, pending = set(), set(), [definition.pc + 1]
    while pending:
        ins = instructions[pending.pop()]
        if ins not in seen:
            seen.add(ins)
            found |= {ins} if register in ins.reads else set()
            if register not in ins.kills + ins.clobbers:
                pending += [ins.pc + 1] * ins.continues + [ins.target] * ins.is_branch
    return found


@settings(max_examples=150)
@given(toy_programs())
def test_def_use_edges_are_those_that_paths_give(cfg):
    instructions = [ins for block in cfg.blocks for ins in block.instructions]
    seen_by = {(i, r): readers(instructions, i, r) for i in instructions for r in i.writes}
    edges = {(i, use, r) for (i, r), uses in seen_by.items() for use in uses}
    assert set(cfg.def_use) == edges
    assert {key: set(cfg.def_use.uses(*key)) for key in seen_by} == seen_by
    assert set(cfg.dead_writes) == {key for key, uses in seen_by.items() if not uses}
    listed = {(pc, u.instruction, u.register) for u in cfg.def_use.by_use(99) for pc in u[2]}
    assert {edge for edge in listed if edge[0] is not None} == {(i.pc, *e) for i, *e in edges}


def confirmed_dead_writes(session):
    """How many static dead writes ran; each must have been dead every time."""
    sites = {(s["pc"], s["register"]): s for s in session.finish()["deadwrites"]["sites"]}
    static = [found for routine in session.image.routines for found in dead(routine.cfg)]
    ran = [sites[key] for key in static if key in sites]
    assert [site for site in ran if site["dead"] != site["executed"]] == []
    return len(ran)


@settings(max_examples=150)
@given(random_programs.programs())
def test_static_dead_writes_are_dead_in_every_run(code):
    session = emu.Session(code, ["deadwrites:live=true"], "python", isa="ebpf")
    session.run(mem=random_programs.MEM)
    confirmed_dead_writes(session)


def test_static_dead_writes_are_dead_across_helpers_and_tail_calls():
    session = emu.Session(needs.EXAMPLES / "gateway.bpf.o", ["deadwrites:live=true"], "python")
    maps, pcap = needs.EXAMPLES / "gateway.maps.json", needs.EXAMPLES / "traffic.pcap"
    session.run_job("gateway", maps=str(maps), pcap=str(pcap))
    assert confirmed_dead_writes(session) > 0


@pytest.mark.parametrize("isa", ["apple9", "apple10"])
def test_static_dead_writes_are_dead_in_real_shaders(isa):
    confirmed = 0
    for _, program in shaders.real(isa)[::3]:
        session = emu.Session(program, ["deadwrites:live=true"])
        session.run()
        confirmed += confirmed_dead_writes(session)
    assert confirmed > 0


def test_a_call_clobbers_registers_that_only_a_later_routine_names():
    call = {"flow": Flow.CALL}
    bodies = {0: (call, RETURN), 8: (call, {"flow": Flow.JUMP, "target": 10}, {"reads": ("odd",)})}

    def decode(routine):
        return [
            Instruction(routine, pc, b"\0", Operation(**fields), fields.get("target"))
            for pc, fields in enumerate(bodies[routine.pc], routine.pc)
        ]

    image = Image("toy", MACHINE)
    image.set_routines(Routine(image, f"f{pc}", pc, len(bodies[pc]), decode) for pc in bodies)
    edges = [list(routine.cfg.def_use) for routine in image.routines]
    assert [register for _, _, register in edges[1] if register == "odd"] == []
