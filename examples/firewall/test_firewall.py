"""Unit tests for an XDP program. They need no root: `pytest examples/firewall --emu-cov`."""

import struct
from ipaddress import ip_address

import pytest

XDP_DROP, XDP_PASS = 1, 2
SECOND = 10**9


def udp(source="198.51.100.1", port=443):
    ethernet = bytes(12) + b"\x08\x00"
    addresses = ip_address(source).packed + ip_address("192.0.2.1").packed
    ip = struct.pack("!2B3H2BH", 0x45, 0, 28, 0, 0, 64, 17, 0) + addresses
    return ethernet + ip + struct.pack("!4H", 49152, port, 8, 0)


@pytest.fixture
def firewall(emu):
    session = emu("firewall.bpf.o")
    session.maps["open_ports"][443] = True
    return session


def test_an_open_port_passes(firewall):
    result = firewall.run(packet=udp())
    assert (result.value, result.packet) == (XDP_PASS, udp())
    assert firewall.maps["totals"] == {"PASSED": 1}
    assert firewall.maps["drops"].events() == []


def test_a_drop_is_reported(firewall):
    assert firewall.run(packet=udp(port=23)).value == XDP_DROP
    assert firewall.maps["drops"].events() == [
        {"source": [198, 51, 100, 1], "port": 23, "size": 42, "reason": "CLOSED_PORT"}
    ]


@pytest.mark.parametrize(
    ("source", "verdict"),
    [("203.0.113.6", XDP_DROP), ("203.0.113.7", XDP_PASS), ("203.0.114.6", XDP_PASS)],
)
def test_the_longest_prefix_decides(firewall, source, verdict):
    firewall.maps["blocked"].update({"203.0.113.0/24": True, "203.0.113.7/32": False})
    assert firewall.run(packet=udp(source)).value == verdict


def test_a_fast_sender_waits_for_the_next_second(firewall):
    firewall.globals["packets_per_second"] = 2
    times = [5 * SECOND, 5 * SECOND + 1, 5 * SECOND + 2, 6 * SECOND]
    verdicts = [firewall.run(packet=udp(), time=time).value for time in times]
    assert verdicts == [XDP_PASS, XDP_PASS, XDP_DROP, XDP_PASS]
    assert firewall.maps["senders"]["198.51.100.1"] == {"start": 6 * SECOND, "packets": 1}


@pytest.mark.parametrize("size", [20, 36])
def test_a_truncated_packet_is_dropped(firewall, size):
    assert firewall.run(packet=udp()[:size]).value == XDP_DROP
    assert firewall.maps["totals"]["MALFORMED"] == 1


def test_a_failure_to_report_still_drops(firewall):
    firewall.mock("bpf_ringbuf_output", -11)
    assert firewall.run(packet=udp(port=23)).value == XDP_DROP


def test_rules_load_from_a_file(emu):
    session = emu("firewall.bpf.o")
    session.maps.load(emu.path("rules.json"))
    assert session.run(packet=udp(port=80)).value == XDP_PASS


def test_a_packet_costs_few_instructions(firewall):
    assert firewall.run(packet=udp()).instructions < 150
