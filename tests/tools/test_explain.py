"""`explain`, and the two examples that ask the same things."""

import re
import subprocess

import bpf_code as b
import needs
from hypothesis import given
from hypothesis import strategies as st
from processes import guest, run, tool
from tool_runs import GATEWAY, GATEWAY_FLAGS, TRAFFIC, on_code, on_gateway

import emu
from emu.tools.formats.headers import headers

# Ethernet, IPv4 from 198.18.4.9 with a TTL of 64, and the ports of TCP.
FRAME = bytes.fromhex(
    "020000000001 020000000002 0800 45000028 00010000 40060000 c6120409 c0000201 c000 01bb"
) + bytes.fromhex("00000001 00000000 5012ffff 00000000")


def story(prepare=lambda session: None, spec="explain", engine="python"):
    session = emu.Session(GATEWAY, [spec], engine)
    prepare(session)
    session.run("gateway", packet=FRAME)
    (result,), (text,) = session.finish().values(), session.rendered().values()
    return result, text


def calls(result, name):
    return [step for step in result["steps"] if step["kind"] == "call" and step.get("map") == name]


def test_a_drop_is_explained_by_the_look_up_that_hit(engine):
    result, text = story(lambda session: session.maps.load(TRAFFIC["maps"]), engine=engine)
    (look_up,) = calls(result, "blocked")
    assert look_up["key"] == {"length": 32, "address": 0x090412C6}
    assert (look_up["hit"], look_up["found"], result["verdict"]) == (True, 1, "XDP_DROP")
    writes = [(s["name"], s["old"], s["new"]) for s in result["steps"] if s["kind"] == "write"]
    assert writes == [("counters[0]", 0, 1), ("counters[2]", 0, 1)]
    assert (result["changes"], result["packet_out"]) == ([], None)
    assert re.search(r"198.18.4.9 > 192.0.2.1(.|\n)*49152 > 443.*flags SYN\|ACK", text)
    assert text.index("ip->saddr };") < text.index("(198.18.4.9)}): hit") < text.index("*block)")


def test_a_tail_call_and_the_bytes_that_it_changed():
    result, _ = story()
    miss, update = calls(result, "flows")
    assert (miss["hit"], update["new_value"]) == (False, {"packets": 1, "bytes": len(FRAME)})
    assert [(c["hit"], c["program"]) for c in calls(result, "stages")] == [(True, "tunnel")]
    ((at, old, new),) = (change.values() for change in result["changes"])
    patched = FRAME[:at] + bytes.fromhex(new) + FRAME[at + len(old) // 2 :]
    assert patched.hex() == result["packet_out"]["bytes"]
    names = [header["name"] for header in result["packet_out"]["headers"]]
    assert names == ["Ethernet", "IPv4", "IPv4", "TCP"]
    assert "header_checksum" in {step["function"] for step in result["steps"]}


def test_a_tail_call_that_misses():
    result, text = story(lambda session: session.maps["stages"].clear())
    assert "bpf_tail_call(ctx, stages, 1): missed" in text and result["verdict"] == "XDP_PASS"


def test_a_long_story_keeps_its_ends():
    (whole, _), (short, text) = story(), story(spec="explain:steps=4")
    assert short["steps"] == whole["steps"][:2] + whole["steps"][-2:]
    assert f"{len(whole['steps']) - 4} steps are left out" in text


def test_a_fault_with_no_source():
    code = [b.mov(1, 0), b.branch(b.JNE, 1, 0, 1), b.load(8, 0, 1), b.EXIT]
    (result,) = on_code(code, "explain:returning=fault")
    assert [(step["pc"], step["taken"]) for step in result["steps"]] == [(8, False)]
    assert "NULL pointer" in result["fault"]


def test_any_invocation_s_packet_is_saved(cli, tmp_path):
    trace, saved = tmp_path / "run.trace", tmp_path / "one.pcap"
    cli("run", "-o", trace, GATEWAY, *GATEWAY_FLAGS)
    assert cli("replay", "-t", f"explain:pcap={saved}", "--only", "412", trace)[0] == 0

    def dump(path):
        command = [needs.program("tcpdump"), "-tnSxxr", "-"]
        with open(path, "rb") as file:
            text = subprocess.run(command, stdin=file, capture_output=True, text=True).stdout
        return re.split(r"\n(?=\S)", text.strip())

    assert dump(saved) == [dump(TRAFFIC["pcap"])[412]]
    before = saved.read_bytes()
    out = cli("replay", "-t", f"explain:pcap={saved},returning=77", trace)[1]
    assert "no invocation gave 77" in out and saved.read_bytes() == before


def test_addresses_and_ports_are_tcpdump_s():
    command = [needs.program("tcpdump"), "-tnqr", "-"]
    with open(TRAFFIC["pcap"], "rb") as file:
        lines = subprocess.run(command, stdin=file, capture_output=True, text=True).stdout
    frames = []
    on_gateway(tool(on_start=lambda run: frames.append(run.packet)))
    checked = 0
    for frame, line in zip(frames, lines.splitlines(), strict=True):
        *_, ip, last = headers(frame)
        if last["name"] in ("TCP", "UDP") and last["fields"]:
            ends = (f"{ip['fields'][e]}.{last['fields'][e]}" for e in ("source", "destination"))
            assert " > ".join(ends) in line
            checked += 1
    assert checked > 800


@given(st.sampled_from(["0800", "86dd", "8100", "0806"]), st.binary(max_size=120))
def test_any_bytes_give_headers_in_order(kind, rest):
    found = headers(bytes(12) + bytes.fromhex(kind) + rest)
    assert [h["offset"] for h in found] == sorted({h["offset"] for h in found})
    assert all(header["fields"] for header in found[:-1])


def test_a_process_s_lines_and_system_calls():
    result = run(guest(), "length", "four", tools=["explain"]).report["tools"]["explain"]
    assert (result["value"], result["steps"][-1]["name"]) == (4, "exit_group")
    assert "main" in {step["function"] for step in result["steps"] if step["kind"] == "line"}


def test_tracers_name_maps_and_regions():
    events = []
    called, accessed = on_gateway("calltrace", "memtrace:last=60", on_event=events.append)
    assert {e.get("map") for e in events} == {None, "blocked", "counters", "flows", "stages"}
    assert called["first"][2]["arguments"] == ["counters", "0"]
    assert {"packet+12", "ctx+4", "counters[0]", "stack-4"} < {
        e["region"] for e in accessed["last"]
    }


def test_the_heat_map_of_keys():
    hot, traced = on_gateway(needs.EXAMPLES / "hotkeys.py", "calltrace")
    uses = sum(key["uses"] for keys in hot.values() for key in keys)
    assert uses == sum(n for name, n in traced["helpers"].items() if name.endswith("_elem"))
    assert hot["counters"][0] == {"key": "0", "uses": 1000}
    assert re.fullmatch(
        r"{length: 32, address: \d+ \(198\.18\.\d+\.\d+\)}", hot["blocked"][0]["key"]
    )


def test_following_packet_bytes_to_the_verdict():
    session = emu.Session(needs.FIXTURES / "source/verdicts.bpf.o", [needs.EXAMPLES / "taint.py"])
    for packet in (bytes(14), bytes(64), FRAME):
        session.run(packet=packet)
    assert session.finish()["taint"] == {"XDP_ABORTED": [], "XDP_DROP": [12], "XDP_PASS": [12, 23]}
    for name in ("taint.py", "hotkeys.py"):
        assert len((needs.EXAMPLES / name).read_text().splitlines()) < 60
