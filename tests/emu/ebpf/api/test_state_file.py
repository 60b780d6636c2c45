"""The files of `--maps`."""

import json
import struct

import needs
import pytest
from hypothesis import given
from hypothesis import strategies as st

import emu

FOLDER = needs.FIXTURES / "maps"
STATE = emu.load(FOLDER / "state.bpf.o")
RULES = "rules_for_each_remote_peer"
RULE = {
    struct.pack("<IBxH", 0x0100000A, 6, 443): struct.pack("<I8sHBxq", 1, b"web", 0x1234, 0x8D, -5)
}


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("maps")

    def loaded(content, name="state.json", encoding="utf-8"):
        text = content if isinstance(content, str) else json.dumps(content)
        (folder / name).write_text(text, encoding)
        session = emu.Session(STATE)
        session.maps.load(folder / name)
        return session

    return loaded


@pytest.mark.parametrize(
    ("file", "name", "entries"),
    [
        ("several", RULES, RULE),
        ("several_typed", RULES, RULE),
        ("one_typed", RULES, RULE),
        ("one", "untyped", {bytes(range(6)): b"\1\2\3\4"}),
        ("per_cpu", "counts", {struct.pack("<I", 1): struct.pack("<Q", 300)}),
        ("per_cpu_typed", "counts", {struct.pack("<I", 1): struct.pack("<Q", 300)}),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_what_bpftool_printed(load, file, name, entries, encoding):
    text = (FOLDER / f"{file}.json").read_text().replace("\n", "\r\n")
    assert load(text, encoding=encoding).maps[name].raw == entries


@pytest.mark.parametrize(
    "content",
    [
        [{"key": "5000", "value": "0a010000"}],
        [{"key": "50 00", "value": "0A:01:00:00"}],
        [{"key": "0x50 0x00", "value": ["0x0a", "0x01", "0x00", "0x00"]}],
        [{"key": 80, "value": "0x10a"}],
        [{"key": "htons(20480)", "value": "10.1.0.0"}],
        {"80": 266},
        {"0x50": "0a010000"},
    ],
)
def test_spellings_of_one_entry(load, content):
    assert load({"ports": content}).maps["ports"] == {80: 266}


def test_maps_without_keys_and_maps_of_references(load):
    state = {"waiting": [1, "02000000"], "stages": {"1": "later"}, "tenants": {"7": "defaults"}}
    maps = load(state).maps
    assert (list(maps["waiting"]), maps["stages"]) == ([1, 2], {1: "later"})
    assert maps["tenants"][7].name == "defaults"


@pytest.mark.parametrize("value", [["0x09", "0x00", "0x00", "0x00"], {".data": [{"level": 9}]}])
def test_a_dump_sets_globals_and_skips_what_is_not_ours(load, value):
    session = load(
        [
            {"name": "state.data", "elements": [{"value": value}]},
            {"name": "stages", "elements": [{"key": 0, "value": 123}]},
            {"name": "another", "elements": []},
        ]
    )
    assert session.globals["level"] == 9
    assert len(session.report()["notes"]) == 2


def test_a_nameless_dump_goes_by_its_file_name(load):
    assert load([{"key": 1, "value": 2}], "defaults.json").maps["defaults"] == {1: 2}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "not JSON"),
        ("[" * 100_000, "not JSON"),
        ("key: 00 value: 01", "give bpftool the flag -j"),
        ('{"ports": {"80": 1,\n}}', "the comma before the } on line 2 must go"),
        ('{"waiting": [1, ]}', "the comma before the ] on line 1 must go"),
        ("// rules\n{}", "line 1 has a comment"),
        ({"prots": []}, "did you mean 'ports'"),
        ({"ports": [{"key": "80", "value": 1}]}, "write a number without quotes"),
        ({"ports": [{"key": "0x0050", "value": 1}]}, "may be a number or bytes"),
        ({"ports": [{"key": 80}]}, 'no "value"'),
        ({"ports": 5}, "needs a list of entries"),
        ({"counts": {"3": 1}}, "its indexes are 0 to 2"),
        ([{"key": 1, "value": 2}], "fits each of"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_files_are_named_with_the_cause(load, content, message):
    with pytest.raises(emu.InputError, match=f"state.json: .*{message}"):
        load(content)


WORDS = st.sampled_from(
    [
        *("key", "value", "values", "name", "elements", "type", "state.data", ".data", "later"),
        *("", "1", "0x01", "5000", "10.0.0.0/8", "quota"),
        *(spec.name for spec in STATE.source.maps),
    ]
)
JSON = st.recursive(
    WORDS | st.none() | st.booleans() | st.integers() | st.floats(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)
ENTRIES = st.lists(st.fixed_dictionaries({"key": JSON, "value": JSON}), max_size=2)


@given(JSON | ENTRIES | st.dictionaries(WORDS, JSON | ENTRIES, max_size=2))
def test_any_json_loads_or_is_refused(load, content):
    try:
        session = load(json.dumps(content))
    except emu.InputError as error:
        assert "state.json: " in str(error)
    else:
        assert RULES in session.maps.shown()["maps"]


@pytest.mark.parametrize(
    "content",
    [
        {"ports": [{"key": "8080", "value": True}]},
        {"ports": [{"key": "8080", "value": "10.0.0.1"}]},
        {"ports": [{"key": "8080", "value": "01000000"}], "counts": {"1": 2}},
        {"counts": [{"key": 1, "value": 2}], "ports": [{"key": "8080", "value": "01000000"}]},
        {"ports": {"80": "12345678"}},
        {"waiting": ["12345678"]},
    ],
)
def test_digits_that_may_be_hex_or_a_number(load, content):
    advice = r'write (8080|12345678) without quotes for the number, or "0x(80|12) 0x.*" for the'
    with pytest.raises(emu.InputError, match=advice):
        load(content)


def test_digits_are_hex_in_a_saved_file(load):
    assert load({"ports": [{"key": "8080", "value": "10000000"}]}).maps["ports"] == {0x8080: 16}
