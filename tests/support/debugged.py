"""Traces for the debugger's tests, and what the tests know of them."""

import struct

from needs import EXAMPLES

import emu

SOURCE = EXAMPLES / "gateway.bpf.c"


def line_of(text):
    return next(n for n, line in enumerate(SOURCE.read_text().splitlines(), 1) if text in line)


def packet(number):
    """TCP from 192.0.2.N, with a TTL of N + 2. Every third goes to the port that is tunnelled."""
    addresses = bytes([192, 0, 2, number % 250, 198, 51, 100, 7])
    ip = struct.pack(">BBHIBBH", 0x45, 0, 40, 0, number % 250 + 2, 6, 0) + addresses
    ports = struct.pack(">HH", 1000 + number % 250, 80 if number % 3 else 443)
    return bytes(range(12)) + b"\x08\0" + ip + ports + bytes(16)


def record_gateway(folder, build, packets=300):
    with open(folder / "in.pcap", "wb") as file:
        writer = emu.PcapWriter(file)
        for number in range(packets):
            writer.write(number, packet(number))
    with emu.Session(build, trace=folder / "gateway.trace") as session:
        session.run_job("gateway", pcap=folder / "in.pcap")
    return folder / "gateway.trace"
