import json

import pytest
from btf_builder import BtfBuilder
from hypothesis import given
from hypothesis import strategies as st
from loading import fixture

from emu.errors import InputError
from emu.loaders.btf.reader import Kind
from emu.loaders.btf.values import decode, encode, locate

BOTH_ORDERS = ["values.bpf.o", "values-big-endian.o"]
RECORD = {
    "name": "eth0",
    "negative": -7,
    "enabled": True,
    "state": "BROKEN",
    "unnamed": 9,
    "wide": "FAR",
    "low": 5,
    "high": 4097,
    "signed_bits": -3,
    "small": "BUSY",
    "word": 0x01010101,
    "bytes": [1, 1, 1, 1],
    "peers": [{"address": 1, "port": 2, "mac": [0] * 6}, {"address": 3, "port": 4, "mac": [0] * 6}],
    "grid": [[1, -2], [3, -4]],
    "ratio": 0.5,
    "precise": -1.25,
    "pointer": 0x1000,
    "huge": 1 << 100,
}


def typed(name, order="values.bpf.o"):
    btf = fixture(order).btf
    return btf, btf.find(name, Kind.STRUCT).id


def compiled(name, order="values.bpf.o"):
    section = next(each for each in fixture(order).data if each.name == ".data")
    variable = next(each for each in section.variables if each.name == name)
    return section.data[variable.offset :][: variable.size]


@pytest.mark.parametrize("order", BOTH_ORDERS)
def test_values_are_laid_out_as_the_compiler_does(order):
    assert decode(*typed("record", order), compiled("record", order)) == RECORD
    assert encode(*typed("record", order), RECORD) == compiled("record", order)


@pytest.mark.parametrize(
    "value",
    [
        {"address": 0x01020304, "port": 443, "mac": [2, 0, 0, 0, 0, 254]},
        {"address": "4.3.2.1", "port": "0x1bb", "mac": "02:00:00:00:00:FE"},
        {"address": "htonl(0x04030201)", "port": " 0443", "mac": "2-0-0-0-0-fe"},
        {"address": b"\4\3\2\1", "port": 443.0, "mac[0]": 2, "mac[5]": "0b11111110"},
        {"address": "0o100401404", "port": "bpf_htons(0xbb01)", "mac": {0: 2, "5": 254}},
        (0x01020304, 443, "0200000000fe"),
        "04030201bb010200000000fe",
    ],
)
def test_spellings_of_one_value(value):
    assert encode(*typed("endpoint"), value) == compiled("endpoint")


@pytest.mark.parametrize("order", BOTH_ORDERS)
def test_addresses_and_htons_are_in_network_order(order):
    data = encode(*typed("endpoint", order), {"address": "10.0.0.1", "port": "htons(443)"})
    assert data[:6] == bytes([10, 0, 0, 1, 1, 187])
    assert encode(*typed("subnet", order), "10.0.0.0/8") == compiled("subnet", order)


def test_ipv6():
    expected = bytes.fromhex("20000000 20010db8 00000000 00000000 00000001")
    assert encode(*typed("subnet6"), {"prefix": 32, "address": "2001:db8::1"}) == expected
    assert encode(*typed("subnet6"), "2001:db8::1/32") == expected


def test_fields_that_are_left_out_keep_the_base():
    changed = encode(
        *typed("record"), {"peers[1].port": 80, "high": 1, "name": "lo"}, base=compiled("record")
    )
    peers = [RECORD["peers"][0], RECORD["peers"][1] | {"port": 80}]
    assert decode(*typed("record"), changed) == RECORD | {"peers": peers, "high": 1, "name": "lo"}


def test_a_flexible_array_takes_the_rest():
    value = {"length": 2, "data": [7, 8]}
    assert encode(*typed("message"), value) == encode(*typed("message"), b"\2\0\0\0\7\10")
    assert decode(*typed("message"), b"\2\0\0\0\7\10") == value


def test_text_with_leftovers_is_a_string_only_when_exactness_is_waived():
    assert decode(*typed("record"), b"ls\0old")["name"] == list(b"ls\0old\0\0")
    assert decode(*typed("record"), b"ls\0old", exact=False)["name"] == "ls"


def test_locate():
    btf, record = typed("record")
    assert locate(btf, record, "peers[1].mac[2]")[:2] == ((40 + 12 + 6 + 2) * 8, 0)
    assert locate(btf, record, "signed_bits")[:2] == (32 * 8 + 16, 5)
    assert btf.type_name(locate(btf, record, "grid[1]").type_id) == "short[2]"


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"negativ": 1}, "did you mean 'negative'"),
        ({"peers": [{}, {"prot": 1}]}, r"peers\[1\]: no field named 'prot'; did you mean 'port'"),
        ({"state": "BUSSY"}, "did you mean 'BUSY'"),
        ({"low": 8}, "low: 8 is out of range; it must be from 0 to 7"),
        ({"word": -1}, "from 0 to 4294967295"),
        ({"signed_bits": 16}, "from -16 to 15"),
        ({"negative": 1.5}, "expected a number"),
        ({"name": "much too long"}, "expected 8 bytes, not 13"),
        ({"peers[2].port": 1}, "has 2 elements"),
        ({"bytes": [0] * 5}, "5 elements are more than its 4"),
        ({"peers[0].port": "10.0.0.1"}, "32 bits, but there are 16"),
        ({"word": "10.0.0.256"}, "expected a number or an address"),
        ({"word.low": 1}, "has no fields"),
        ({"peers[0": 1}, "not a field"),
        ({"ratio": 1e99}, "4-byte float"),
        ([1, 2], "a value for each of its 18 fields"),
        (3, "expected a dict of fields"),
    ],
)
def test_errors_name_the_field_and_the_cause(value, message):
    with pytest.raises(InputError, match=message):
        encode(*typed("record"), value)


def test_limits():
    builder = BtfBuilder()
    huge = builder.array(builder.integer(), 1 << 30)
    level = 1
    for _ in range(40):
        level = builder.struct("", 4, [("a", level, 0), ("b", level, 0)], Kind.UNION)
    with pytest.raises(InputError, match="limit of 16 MiB"):
        encode(builder.btf(), huge, [])
    with pytest.raises(InputError, match="too many overlapping fields"):
        decode(builder.btf(), level, bytes(4))


@given(st.sampled_from(BOTH_ORDERS), st.binary(min_size=128, max_size=128))
def test_any_bytes_survive_a_trip_through_json(order, data):
    btf, record = typed("record", order)
    data = data[: btf.size_of(record)]
    value = json.loads(json.dumps(decode(btf, record, data), allow_nan=False))
    assert encode(btf, record, value, base=data) == data
    assert decode(btf, record, encode(btf, record, value)) == value


@given(
    st.recursive(
        st.none() | st.integers() | st.floats() | st.text(max_size=20) | st.binary(max_size=9),
        lambda inner: (
            st.lists(inner, max_size=3)
            | st.dictionaries(st.sampled_from([*RECORD, "port", "0", "[1]", ""]), inner, max_size=3)
        ),
    )
)
def test_any_value_is_encoded_or_refused(value):
    btf, record = typed("record")
    try:
        assert len(encode(btf, record, value)) == btf.size_of(record)
    except InputError as error:
        assert ": " in str(error)
