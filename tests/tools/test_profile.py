import re
import subprocess
from collections import Counter

import needs
import processes
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_programs import programs
from tool_runs import GATEWAY, GATEWAY_FLAGS, on_code, on_frames, on_gateway

import emu
from emu import IPoint, Tool
from emu.instrument.paths import tokens
from emu.tools.profile import Profile


def chains(result):
    names = []
    for node in result["tree"]:
        names.append((*(() if node["parent"] is None else names[node["parent"]]), node["name"]))
    return dict(zip(names, result["tree"], strict=True))


class Stacks(Tool):
    """Charges each instruction to the whole stack, with its inlined calls."""

    def __init__(self):
        self.stack, self.costs = [], Counter()

    def on_routine(self, routine):
        routine.insert_call(IPoint.BEFORE, self.stack.append, routine.name)
        routine.insert_call(IPoint.AFTER, self.stack.pop)

    def on_ins(self, ins):
        inlined = [call.name for call in reversed(ins.inlined)]
        ins.insert_call(IPoint.BEFORE, lambda: self.costs.update([(*self.stack, *inlined)]))


@settings(max_examples=60)
@given(programs(faults=True), st.sampled_from([2, 7, 1000]))
def test_random_programs(code, piece):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tokens, "_PIECE", piece)
        result, _ = on_code(code, "profile", stacks := Stacks(), runs=3, max_instructions=400)
    assert Counter({chain: node["self"] for chain, node in chains(result).items()}) == stacks.costs
    for routine in result["routines"]:
        within = {chain: n for chain, n in stacks.costs.items() if routine["name"] in chain}
        assert routine["inclusive"] == sum(within.values())
        assert routine["self"] == sum(n for c, n in within.items() if c[-1] == routine["name"])


def test_a_tail_call_is_charged_to_its_caller_but_takes_its_frame(engine):
    (result,) = on_frames("nested", "profile", engine=engine)
    # The counts are those of llvm-objdump's listing.
    assert [(n["name"], n["tail_call"], n["self"], n["inclusive"]) for n in result["tree"]] == [
        ("nested", False, 7, 27),
        ("hand_over", False, 8, 20),
        ("last", True, 5, 12),
        ("twice", False, 7, 7),
    ]
    assert (result["instructions"], result["max_depth"], result["stack_bytes"]) == (27, 3, 8)
    (line,) = (line for line in result["lines"] if "hand_over(ctx) +" in line["text"])
    assert line["inclusive"] - line["self"] == 20


def test_callbacks_are_calls_of_the_helpers_line():
    (result,) = on_frames("looping", "profile")
    calls = [(call["routine"], call["callee"], call["calls"]) for call in result["calls"]]
    assert calls == [("add_up", "twice", 3), ("looping", "add_up", 3)]
    assert result["stack_bytes"] == 4 + 8


def test_totals_match_inscount():
    result, inscount = on_gateway("profile", "inscount")
    total = inscount["instructions"]
    assert result["instructions"] == result["tree"][0]["inclusive"] == total
    assert sum(routine["self"] for routine in result["routines"] if not routine["inlined"]) == total
    assert sum(node["self"] for node in result["tree"]) == total


@pytest.mark.parametrize("cost", ["self", "inclusive"])
def test_callgrind_annotate_gives_the_same_costs(cost, cli, tmp_path):
    annotate, path = needs.program("callgrind_annotate"), tmp_path / "callgrind.out"
    assert cli("run", "-t", f"profile:callgrind={path}", GATEWAY, *GATEWAY_FLAGS)[0] == 0
    command = [
        annotate,
        f"--inclusive={'no' if cost == 'self' else 'yes'}",
        "--threshold=100",
        path,
    ]
    done = subprocess.run(command, capture_output=True, text=True, cwd=needs.ROOT)
    assert (done.returncode, done.stderr) == (0, "")
    (result,) = on_gateway("profile")
    for routine in result["routines"]:
        shown = sum(node[cost] for node in result["tree"] if node["name"] == routine["name"])
        assert re.search(rf"(?m)^ *{shown:,} .*\.c:{routine['name']} ", done.stdout)
    assert "count(SEEN, 0);" in done.stdout


def own_costs(result):
    costs = Counter()
    for chain, node in chains(result).items():
        costs[chain] += node["self"]
    return costs


def test_an_inlined_function_has_its_cost():
    session = emu.Session(needs.FIXTURES / "source" / "inlined.bpf.o", ["profile"])
    total = session.run().instructions
    caller, costly = session.finish()["profile"]["routines"]
    # Its 20 rounds are unrolled, and nothing else in the program takes more than a few.
    assert (costly["name"], costly["inlined"], costly["calls"]) == ("costly", True, 1)
    assert costly["self"] == costly["inclusive"] >= 20 * 3 and costly["callers"] == [caller["name"]]
    assert (caller["inlined"], caller["self"]) == (False, total)


def test_inlined_calls_are_under_their_callers(engine):
    result, whole, _ = on_gateway(
        "profile", Profile(inlined="none"), stacks := Stacks(), engine=engine
    )
    # A tail call reaches tunnel, and a profile charges that to the gateway.
    expected = {c if c[0] == "gateway" else ("gateway", *c): n for c, n in stacks.costs.items()}
    assert own_costs(result) == expected
    assert ("gateway", "tunnel", "header_checksum") in expected
    assert {r["name"] for r in whole["routines"]} == {"gateway", "tunnel", "count"}


class Turns(Stacks):
    """Keeps stacks apart."""

    def on_stack_switch(self, stack):
        self.stack = vars(self).setdefault("stacks", {}).setdefault(stack, [])

    def on_routine(self, routine):
        routine.insert_call(IPoint.BEFORE, lambda: self.stack.append(routine.name))
        routine.insert_call(IPoint.AFTER, lambda: self.stack.pop())


@pytest.mark.parametrize("isa", processes.ISAS)
@pytest.mark.parametrize("case", ["work", "bad_store"])
def test_a_process_agrees_with_charging_each_instruction(isa, case):
    outcome = processes.run(processes.cases(isa), case, tools=["profile", turns := Turns()])
    folded = Counter()
    for chain, cost in turns.costs.items():
        folded[chain[: chain.index(chain[-1]) + 1]] += cost  # it has only direct recursion
    assert own_costs(outcome.report["tools"]["profile"]) == folded


@pytest.mark.parametrize("way", ["far", "near", "hand-far", "hand-near"])
def test_each_coroutine_has_its_own_stack(way):
    program = processes.guest("-O2", "-static", source="coroutines.c")
    result = processes.run(program, way, tools=["profile"]).report["tools"]["profile"]
    tree, routines = chains(result), {r["name"]: r for r in result["routines"]}
    (main,) = (chain for chain in tree if chain[-1] == "main")
    callers = {chain[:-1]: node["calls"] for chain, node in tree.items() if chain[-1] == "work"}
    assert callers == {("light",): 5, ("heavy",): 5, main: 1}
    assert routines["heavy"]["inclusive"] > 5 * 1000 * 3 > routines["resume"]["inclusive"]
    assert (routines["heavy"]["calls"], routines["resume"]["calls"]) == (1, 10)
    assert tree["heavy", "work", "spin"]["self"] > 50 * tree["light", "work", "spin"]["self"] > 0
    by_name = Counter()
    for node in result["tree"]:
        by_name[node["name"]] += node["self"]
    assert all(by_name[name] == routines[name]["self"] for name in ("heavy", "transfer", "spin"))
    assert by_name.total() == result["instructions"] and result["stack_bytes"] < 100_000


@pytest.mark.parametrize("seed", [1, 2])
def test_threads_children_and_handlers_are_kept_apart(seed):
    program = processes.guest("-O2", "-static", "-pthread", source="strands.c")
    tools = "profile", "reglife", "deadwrites:live=1"
    results = processes.run(program, tools=tools, seed=seed).report["tools"]
    profile, turns = results["profile"], 100_000
    nodes = [(c[-2], n["calls"]) for c, n in chains(profile).items() if c[-1] == "step"]
    assert sorted(nodes) == [("first", turns), ("handler", 1), ("main", 7), ("second", turns)]
    assert all(c[0] == "main" for c in chains(profile) if c[-2:] == ("main", "step"))
    routines = {r["name"]: r for r in profile["routines"]}
    each = routines["step"]["self"] // routines["step"]["calls"]
    assert routines["first"]["inclusive"] == routines["first"]["self"] + each * turns
    assert profile["stack_bytes"] < 100_000
    # Each turn of either loop is the same, wherever the other thread came in.
    for name in ("first", "second"):
        sites = [s for s in results["deadwrites"]["sites"] if s["routine"] == name]
        assert all(s["dead"] in (0, 1, turns - 1, turns) for s in sites if s["executed"] == turns)
    homes = {d["pc"]: d["routine"] for d in results["reglife"]["definitions"]}
    pairs = {(homes[e["def"]], homes.get(e["use"])) for e in results["reglife"]["edges"]}
    assert ("first", "step") in pairs and not pairs & {("first", "second"), ("second", "first")}


class Probed(Tool):
    def __init__(self):
        self.taken, self.fell = self.counter(), self.counter()

    def on_ins(self, ins):
        if ins.is_conditional:
            ins.insert_count(IPoint.TAKEN_BRANCH, self.taken)
            ins.insert_count(IPoint.AFTER, self.fell)


def test_runs_and_processes_that_share_code_share_its_sites():
    program = processes.guest("-O2", "-static", "-pthread", source="strands.c")
    session = emu.Session(program, ["branches", "profile", probed := Probed()])
    total = session.run().instructions + session.run().instructions
    branches, profile, _ = session.finish().values()
    taken, fell = probed.taken.value, probed.fell.value
    assert (branches["taken"], branches["executed"]) == (taken, taken + fell)
    assert len({site["pc"] for site in branches["sites"]}) == len(branches["sites"])
    assert len({(c["pc"], c["callee"]) for c in profile["calls"]}) == len(profile["calls"])
    assert sum(node["self"] for node in profile["tree"]) == profile["instructions"] == total


def test_calltrace_returns_from_the_call_on_its_own_stack():
    program, events = processes.guest("-O2", "-static", source="coroutines.c"), []
    session = emu.Session(program, ["calltrace"], on_event=events.append)
    session.run(args=["hand-far"])
    returns = [(e["name"], e["pc"]) for e in events if e["kind"] == "return"]
    resume = session.image.find_routine("resume")
    assert [0 <= pc - resume.pc < resume.size for n, pc in returns if n == "resume"] == [True] * 10
