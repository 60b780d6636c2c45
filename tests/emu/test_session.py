"""The library takes values as Python users write them, and says what is wrong with the rest."""

from ipaddress import ip_address, ip_network

import bpf_code as b
import numpy
import pytest
from needs import EXAMPLES

import emu

FIREWALL = EXAMPLES / "firewall/firewall.bpf.o"
ASKS_THE_TIME = b.helper(5) + b.EXIT


@pytest.mark.parametrize("answer", [-2, "-ENOENT", "-0x2", numpy.int64(-2)])
def test_a_mock_s_answer_in_any_spelling(answer):
    session = emu.Session(ASKS_THE_TIME, isa="ebpf")
    for mock in (answer, lambda call: answer):
        session.mock("bpf_ktime_get_ns", mock)
        assert session.run().value == 2**64 - 2


def test_a_time_may_be_a_float_and_memory_hex():
    assert emu.Session(ASKS_THE_TIME, isa="ebpf").run(time=1.5e9).value == 1_500_000_000
    assert emu.Session(b.copy(0, 2) + b.EXIT, isa="ebpf").run(mem="01 02 03").value == 3


def test_a_job_takes_none_for_absent_and_one_word_for_a_list():
    session = emu.Session(ASKS_THE_TIME, isa="ebpf")
    session.run_job(mock="bpf_ktime_get_ns=4", packet=None, pcap=None)
    assert session.report()["returns"] == {"4": 1}


def test_globals_act_as_a_dict():
    variables = emu.Session(FIREWALL).globals
    variables.update(packets_per_second=7)
    assert (variables.get("packets_per_second"), variables.get("absent")) == (7, None)


def test_addresses_may_be_objects():
    blocked = emu.Session(FIREWALL).maps["blocked"]
    blocked[ip_network("10.1.0.0/16")] = True
    assert blocked.raw == {bytes([16, 0, 0, 0, 10, 1, 0, 0]): b"\x01"}
    assert blocked[ip_address("10.1.2.3")]


@pytest.mark.parametrize(
    ("settings", "inputs", "words"),
    [
        ({"max_instruction": 5}, {}, "did you mean 'max_instructions'"),
        ({"maps": "rules.json"}, {}, "give it to run_job"),
        ({}, {"mem": 5}, "not a number"),
        ({}, {"ctx": b"abc"}, "a dict of fields"),
    ],
)
def test_misuse_is_named(settings, inputs, words):
    with pytest.raises(emu.UsageError, match=words):
        emu.Session(ASKS_THE_TIME, isa="ebpf", **settings).run(**inputs)
