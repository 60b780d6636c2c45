"""The tools on processes and shaders."""

import struct

import needs
import processes
import pytest
import shaders
from reference_registers import Reference

import emu

REGISTER_TOOLS = ("deadwrites:live=1,flags=1", "reglife")
COUNTING_TOOLS = ("itrace", "opcodemix", "profile")


def agree(results, reference):
    reference.check_deadwrites(results["deadwrites"])
    reference.check_reglife(results["reglife"])
    total = results["inscount"]["instructions"]
    assert [results[name]["instructions"] for name in COUNTING_TOOLS] == [total] * 3
    assert sum(node["self"] for node in results["profile"]["tree"]) == total


def on_process(isa, case, *tools, **settings):
    return processes.run(processes.cases(isa), case, tools=tools, **settings).report["tools"]


def on_shader(program, *tools):
    session = emu.Session(program, ["inscount", *tools])
    session.run()
    return session.finish()


@pytest.mark.parametrize("isa", processes.ISAS)
@pytest.mark.parametrize("case", ["work", "bad_store", "bad_jump", "spin", "endless_recursion"])
def test_processes_agree_with_the_reference(isa, case):
    tools = *REGISTER_TOOLS, *COUNTING_TOOLS, (reference := Reference())
    agree(on_process(isa, case, *tools, max_instructions=10_001), reference)


@pytest.mark.parametrize("isa", processes.ISAS)
def test_coverage_and_calls_of_a_process(isa, tmp_path):
    tools = f"coverage:drcov={tmp_path / 'out'}", "calltrace", "itrace", "deadwrites:memory=1"
    results = on_process(isa, "work", *tools, on_event=(events := []).append)
    ran = {event["pc"] for event in events if event["tool"] == "itrace"}
    assert results["coverage"]["instructions"]["covered"] == len(ran)
    assert 0 < results["coverage"]["lines"]["covered"] < results["coverage"]["lines"]["total"]
    kinds = [event["kind"] for event in events if event["tool"] == "calltrace"]
    assert kinds.count("call") == kinds.count("return") == results["calltrace"]["calls"]
    assert results["deadwrites"]["memory"]["stores"]

    header, _, blocks = (tmp_path / "out").read_bytes().partition(b" bbs\n")
    start = int(header.splitlines()[4].split(b", ")[1], 16)
    spans = [range(start + at, start + at + n) for at, n, _ in struct.iter_unpack("<IHH", blocks)]
    assert all(span.start in ran for span in spans)
    assert all(any(pc in span for span in spans) for pc in ran)


def test_memtrace_sees_the_stack_accesses_of_calls_and_returns():
    events = on_process("x86-64", "work", "memtrace:last=100000")["memtrace"]["last"]
    pushed = {e["value"] for e in events if e["text"].startswith("call") and e["is_write"]}
    assert set() < {e["value"] for e in events if e["text"] == "ret"} <= pushed


def test_flags_are_left_out_unless_asked_for():
    plain, flags = list(on_process("x86-64", "work", "deadwrites", "deadwrites:flags=1").values())[
        1:
    ]
    registers = [{site["register"] for site in result["sites"]} for result in (plain, flags)]
    assert "pf" in registers[1] - registers[0]


def test_a_shaders_masked_writes():
    program = emu.load(needs.EXAMPLES / "shaders" / "row_sum.m4.s")
    results = on_shader(program, *REGISTER_TOOLS, "coverage", "calltrace", "branches")
    dead = [site["text"] for site in results["deadwrites"]["sites"] if site["dead"]]
    assert dead == ["mov r5, 7", "iadd r3, r3, 1"]
    before_the_first_condition = results["reglife"]["pressure"][:5]
    assert [entry["max"] for entry in before_the_first_condition] == [0, 1, 2, 3, 3]


@pytest.mark.parametrize("tool", ["memtrace", "deadwrites:memory=1"])
def test_a_shader_has_no_addresses(tool):
    with pytest.raises(emu.ToolError, match=r"^tool \w+( \(.+\))?: .* computes no values"):
        on_shader(needs.EXAMPLES / "shaders" / "row_sum.m4.s", tool)


@pytest.mark.parametrize("isa", ["apple9", "apple10"])
def test_real_shaders_agree_with_the_reference(isa):
    for _, program in shaders.real(isa)[::6]:
        reference = Reference()
        agree(on_shader(program, *REGISTER_TOOLS, *COUNTING_TOOLS, reference), reference)
