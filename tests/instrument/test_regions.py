"""What tools can ask: regions, maps, types and operands."""

import json
import re

import needs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from processes import ISAS, cases, guest, run
from tool_runs import GATEWAY

import emu
from emu import Arg, IPoint, Operand, Tool
from emu.ebpf.maps.entries import Entries


class Stores(Tool):
    def __init__(self):
        self.regions = []

    def on_ins(self, ins):
        if ins.is_store:
            ins.insert_call(IPoint.BEFORE, self.store, Arg.MEM_ADDRESS, when=Arg.MEM_IS_WRITE == 1)

    def store(self, address):
        self.regions.append(self.locate(address))


def test_a_value_is_known_by_its_map_and_key(engine):
    session = emu.Session(GATEWAY, [tool := Stores()], engine)
    session.run("gateway", repeat=2)
    packets, size = (region for region in tool.regions if region.name == "flows")
    assert [packets.key] == [size.key] == list(session.maps["flows"].raw)
    assert (size.kind, size.offset, size.map.type) == ("value", 8, "hash")
    assert re.fullmatch(r"flows\[{source: \d+ \(198.51.100.1\), .* \(80\).*}\].bytes", str(size))
    assert [tool.locate(number) for number in (0, 5, 2**64 - 1, 2**40)] == [None] * 4


@given(st.lists(st.integers(1, 2**64 - 1), unique=True, min_size=1, max_size=100))
def test_each_key_is_found_by_its_value_s_address(addresses):
    entries, keys = Entries(8), [address.to_bytes(8, "little") for address in reversed(addresses)]
    for key, address in zip(keys, addresses, strict=True):
        entries.add(key, address)
    entries.remove(keys[0])
    assert list(map(entries.key_at, addresses)) == [None, *keys[1:]]


def test_a_process_s_regions():
    run(guest(), "length", "four", tools=[tool := Stores()])
    found = {(region.kind, region.name) for region in tool.regions if region}
    assert {("stack", "stack"), ("global", "completed.0"), ("file", "libc.so.6")} < found


def test_an_image_s_maps_and_types():
    image = emu.load(GATEWAY).image
    flows, flow = image.maps["flows"], image.find_type("struct flow")
    assert (flows.max_entries, flows.key.name, flows.value.size) == (65536, "struct flow", 16)
    assert list(map(flow.field_at, (0, 10, 13))) == [".source", ".destination_port", ".protocol+1"]
    data = bytes([10, 200, 1, 1, 0, 0, 0, 0, 0, 0, 0, 80, 6, 0, 0, 0])
    assert flow.decode(data)["source"] == 16893962
    assert re.search(r"16893962 \(10.200.1.1\).* 20480 \(80\), protocol: 6}", flow.show(data))
    with pytest.raises(emu.UsageError, match="did you mean 'usage'"):
        image.find_type("usige")
    assert emu.load(cases("aarch64")).image.maps == {}


def test_reports_show_addresses_and_json_keeps_numbers(cli):
    command = ("run", "--show-maps", GATEWAY, "--prog", "gateway")
    assert "destination: 16908480 (192.0.2.1)" in cli(*command)[1]
    key = json.loads(cli(*command, "--json")[1])["maps"]["flows"][0]["key"]
    assert key["destination"] == 16908480


@pytest.mark.parametrize(
    ("text", "operands"),
    [
        ("w1 += -0x3", [Operand("register", "w1"), Operand("immediate", value=-3)]),
        (
            "*(u32 *)(r10 - 0x4) = w2",
            [Operand("memory", None, -4, "r10"), Operand("register", "w2")],
        ),
        ("goto +0x0", [Operand("target", value=8)]),
        ("exit", []),
    ],
)
def test_ebpf_operands(text, operands, tmp_path):
    (tmp_path / "a.s").write_text(f"{text}\nexit\n")
    assert list(next(emu.load(tmp_path / "a.s", "ebpf").image.instructions).operands) == operands


@pytest.mark.parametrize(
    "path", [GATEWAY, *map(cases, ISAS), needs.EXAMPLES / "shaders" / "row_sum.m4.s"], ids=str
)
def test_operands_are_those_of_the_text(path):
    kinds = set()
    for ins in emu.load(path).image.instructions:
        for operand in ins.operands:
            kinds.add(operand.kind)
            names = filter(None, (operand.register, operand.base, operand.index_register))
            assert all(name[1:] in ins.text or name in ("fp", "lr") for name in names), ins
            assert operand.kind != "target" or operand.value == ins.target
    assert {"register", "immediate"} <= kinds


def test_a_brief_look_keeps_only_what_was_kept():
    kept, dropped, _ = emu.load(GATEWAY).image.routines
    first = kept.instructions[0]
    with kept.briefly() as same, dropped.briefly() as passing:
        assert same[0] is first and passing[0] is dropped.instructions[0]
    assert kept.instructions[0] is first and dropped.instructions[0] is not passing[0]
