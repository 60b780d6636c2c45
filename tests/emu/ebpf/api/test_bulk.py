"""Many entries at once."""

import json
import struct

import needs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import emu
from emu.loaders.btf import values as btf_values

PROGRAM = emu.load(needs.FIXTURES / "sessions" / "saved.bpf.o")


@pytest.fixture
def maps():
    return emu.Session(PROGRAM).maps


def test_slices(maps):
    many, flows = maps["many"], maps["flows"]
    many[:4], many[10:14:2], many[20:22] = range(5, 9), 1, np.array([3, 4])
    assert many == {0: 5, 1: 6, 2: 7, 3: 8, 10: 1, 12: 1, 20: 3, 21: 4}
    assert many[1:4] == [6, 7, 8]
    flows[-2:] = {"port": 80}
    assert [flow["port"] for flow in flows[997:]] == [0, 80, 80]
    with pytest.raises(KeyError, match="no entry for 4"):
        many[:5]
    with pytest.raises(emu.UsageError, match="2 values for 3 keys"):
        many[:3] = [1, 2]


def test_arrays_of_numbers(maps, tmp_path):
    keys = np.random.default_rng(1).permutation(120_000) * 7
    maps["many"][keys] = keys % 1000
    assert maps["many"][np.int64(7007)] == 7 and len(maps["many"]) == len(keys)
    assert (maps["many"][keys[::-1]] == keys[::-1] % 1000).all()
    assert all(
        (a == b).all() for a, b in zip(maps["many"].arrays(), (keys, keys % 1000), strict=True)
    )
    maps.save(tmp_path / "out")
    pairs = sorted(
        (struct.pack("<I", k).hex(), struct.pack("<H", k % 1000).hex()) for k in keys.tolist()
    )
    assert json.loads((tmp_path / "out").read_text())["many"] == [
        {"key": k, "value": v} for k, v in pairs
    ]
    for bad in ([65536], [-1], [0.5]):
        with pytest.raises(emu.InputError, match="a value of map many"):
            maps["many"][np.array([1])] = np.array(bad)
    with pytest.raises(emu.UsageError, match="the key 1080000: it is full"):
        maps["many"][1_000_000:1_100_000] = 1


def test_arrays_of_structs_go_by_field_name(maps):
    flows = maps["flows"]
    flows[:2] = np.array([(80, 1), (443, 2)], [("port", "i8"), ("address", "u1")])
    flows[2:3] = np.array([("10.0.0.1",)], [("address", "U15")])
    assert flows.raw[1] == struct.pack("<IH18x", 2, 443) and flows[2]["address"] == 0x0100000A
    flows[5:8] = flows[np.arange(3)]
    assert flows[5:8] == flows[:3] and flows.arrays()[1]["port"].tolist() == [80, 443, 0] * 2


def test_a_trace_holds_them(tmp_path, engine):
    with emu.Session(PROGRAM, engine=engine, trace=tmp_path / "t") as session:
        session.maps["many"][5] = 6
        session.maps["many"][np.arange(3)] = 9
    (replayed,) = emu.replay(tmp_path / "t", engine=engine)
    assert replayed.maps["many"] == {5: 6, 0: 9, 1: 9, 2: 9}


FLOWS = emu.Session(PROGRAM).maps["flows"].value_codec
PARTS = st.recursive(
    st.sampled_from([0, 1, -1, 255, 70000, True, 2.0, None, "7", "ab", "abcd", "1.2.3.4", b"ab"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("sum"), inner),
    max_leaves=3,
)
NAMES = st.sampled_from(["address", "port", "hops", "is_open", "tag", "inner", "inner.sum", "x"])


@given(st.dictionaries(NAMES, PARTS, max_size=2) | PARTS, st.binary(min_size=24, max_size=24))
def test_the_short_way_agrees_with_the_general_one(value, data):
    assert repr(FLOWS.decode(data)) == repr(btf_values.decode(FLOWS.btf, FLOWS.type_id, data))
    try:
        expected = btf_values.encode(FLOWS.btf, FLOWS.type_id, value)
    except emu.InputError:
        with pytest.raises(emu.InputError):
            FLOWS.encode(value)
    else:
        assert FLOWS.encode(value) == expected


@pytest.mark.parametrize("last", ["10.0.0.0/8", " 10.0.0.0/08", "10.0.0.0/33"])
def test_many_subnets(tmp_path, last):
    routes = {f"192.{n >> 8}.{n & 255}.0/24": n for n in range(20_000)} | {last: 7}
    (tmp_path / "routes").write_text(json.dumps({"routes": routes}))
    maps = emu.Session(needs.FIXTURES / "sessions" / "million.bpf.o").maps
    if last.endswith("33"):
        with pytest.raises(emu.InputError, match="must be 0 to 32"):
            maps.load(tmp_path / "routes")
    else:
        maps.load(tmp_path / "routes")
        view = maps["routes"]
        assert (len(view), view["192.70.1.9"], view["10.1.1.1"]) == (20_001, 70 * 256 + 1, 7)
