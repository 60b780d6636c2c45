"""Debian's xdp-filter, with rules loaded, against the live kernel."""

import functools
import random
import struct

import kernel_cases
import needs
import pytest

PACKETS = 10_000
MACS = [bytes([2, 0, 0, 0, 0, n]) for n in range(40)]
IPV4 = [bytes([10, 0, 0, n]) for n in range(40)]
IPV6 = [bytes.fromhex("20010db8") + bytes(11) + bytes([n]) for n in range(40)]
PORTS = range(20, 60)
TCP, UDP, ICMPV6 = 6, 17, 58


def transport(chance, protocol):
    ports = struct.pack(">HH", *chance.choices(PORTS, k=2))
    if protocol == ICMPV6:  # an echo, or a neighbour's solicitation or advertisement
        return bytes([chance.choice([128, 135, 136])]) + bytes(7) + chance.choice(IPV6)
    if protocol == UDP:
        return ports + struct.pack(">HH", chance.choice([4, 8, 20]), 0)
    return ports + bytes(8) + bytes([chance.choice([4, 5, 5, 8]) << 4]) + bytes(7)


def network(chance):
    kind, protocol = chance.random(), chance.choice([TCP, TCP, UDP, UDP, ICMPV6])
    if kind < 0.5:
        options = chance.choice([0, 0, 0, 2])
        header = bytes([0x45 + options]) + bytes(8) + bytes([protocol, 0, 0])
        header += b"".join(chance.choices(IPV4, k=2)) + bytes(4 * options)
        return b"\x08\x00" + header + transport(chance, protocol)
    if kind < 0.9:
        extension = chance.choice([None, None, 0, 44, 60])
        header = b"\x60" + bytes(5) + bytes([protocol if extension is None else extension, 64])
        header += b"".join(chance.choices(IPV6, k=2))
        header += b"" if extension is None else bytes([protocol]) + bytes(7)
        return b"\x86\xdd" + header + transport(chance, protocol)
    ends = b"".join(chance.choice(MACS) + chance.choice(IPV4) for _ in range(2))
    return bytes.fromhex("0806 0001 0800 0604 00") + bytes([chance.choice([1, 2])]) + ends


def frame(chance):
    tags = b"\x81\x00\x00\x05" * chance.choice([0, 0, 0, 1, 2])
    whole = b"".join(chance.choices(MACS, k=2)) + tags + network(chance) + chance.randbytes(16)
    return whole[: chance.randrange(14, len(whole))] if chance.random() < 0.1 else whole


def rules(chance, keys, protocols=(0,)):
    """A value's low bits say which direction, and for a port which protocols, the rule matches."""
    flags = (chance.choice([1, 2, 3]) | chance.choice(protocols) for _ in keys)
    return [
        {"key": key.hex(), "value": struct.pack("<Q", value).hex()}
        for key, value in zip(keys, flags, strict=True)
    ]


@functools.cache
def case_and_answer(name):
    chance = random.Random(4)
    ports = [struct.pack(">H", port) + bytes(2) for port in PORTS[:9]]
    case = {
        "prog": name,
        "packets": [frame(chance).hex() for _ in range(PACKETS)],
        "maps": {
            "filter_ethernet": rules(chance, MACS[:3]),
            "filter_ipv4": rules(chance, IPV4[:6]),
            "filter_ipv6": rules(chance, IPV6[:6]),
            "filter_ports": rules(chance, ports, protocols=(4, 8, 12)),
        },
    }
    path = next(path for path in needs.debian_objects() if path.stem == name)
    return path, case, kernel_cases.kernel_answers(path, [case])[0]


@pytest.mark.parametrize("name", ["xdpfilt_alw_all", "xdpfilt_dny_all"])
def test_verdicts_packets_and_maps_equal_the_kernels(name, engine):
    path, case, expected = case_and_answer(name)
    assert {result["return"] for result in expected["results"]} == {0, 1, 2}
    for map_name, start in case["maps"].items():
        assert all(rule not in expected["maps_out"][map_name] for rule in start), "a rule never hit"
    assert kernel_cases.emu_answer(path, case, engine) == expected
