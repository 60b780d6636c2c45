from needs import EXAMPLES

import emu

SHADER = EXAMPLES / "shaders" / "row_sum.m4.s"


def clauses(source, **settings):
    session = emu.Session(source, ["clauses"], **settings)
    run = session.run()
    return session.finish()["clauses"], run, session


def test_clauses_partition_the_walk():
    result, run, _ = clauses(SHADER, loop_trips=3)
    assert sum(c["instructions"] * c["executed"] for c in result["clauses"]) == run.instructions
    waiting = [(c["waits"], c["last"], c["executed"]) for c in result["clauses"] if c["waits"]]
    assert waiting == [([0], "mov", 1), ([5], "push", 1), ([5], "while", 3)]


def test_pushes_pair_with_pops_and_tell_the_style():
    result, _, session = clauses(SHADER)
    pushes, pops = (
        [ins.pc for ins in session.image.instructions if ins.mnemonic == name]
        for name in ("push", "pop")
    )
    assert [(r["kind"], r["push"], r["pop"], r["style"]) for r in result["mask_regions"]] == [
        ("if", pushes[0], pops[1], "branching"),
        ("loop", pushes[1], pops[0], "branching"),
        ("if", pushes[2], pops[2], "predicated"),
    ]
    assert result["dependencies"][0] == {"from": 0, "to": 4, "registers": ["r0"]}
    assert "1 predicated and 2 branching" in session.rendered()["clauses"]


def test_another_guest_has_a_clause_for_each_block():
    code = bytes.fromhex("b700000000000000" + "0500000000000000" + "9500000000000000")
    result, _, _ = clauses(code, isa="ebpf")
    assert [(c["instructions"], c["executed"]) for c in result["clauses"]] == [(2, 1), (1, 1)]
