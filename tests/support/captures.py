"""Writes captures as the pcap and pcapng specifications lay them out."""

import struct


def pcap(packets, link_type=1, order="<", tick=1000):
    """`packets` are pairs of nanoseconds and bytes."""
    magic = 0xA1B2C3D4 if tick == 1000 else 0xA1B23C4D
    return struct.pack(order + "I2H4I", magic, 2, 4, 0, 0, 262144, link_type) + b"".join(
        struct.pack(order + "4I", time // 10**9, time % 10**9 // tick, len(data), len(data)) + data
        for time, data in packets
    )


def block(order, kind, layout, *fields, tail=b""):
    body = struct.pack(order + layout, *fields) + tail + bytes(-len(tail) % 4)
    size = struct.pack(order + "I", len(body) + 12)
    return struct.pack(order + "I", kind) + size + body + size


def section(order="<"):
    return block(order, 0x0A0D0D0A, "I2Hq", 0x1A2B3C4D, 1, 0, -1)


def interface(link_type=1, order="<", resolution=None, offset=None, snap_length=0):
    options = struct.pack(order + "2H8s", 2, 5, b"veth0")
    if resolution is not None:
        options += struct.pack(order + "2HB3x", 9, 1, resolution)
    if offset is not None:
        options += struct.pack(order + "2Hq", 14, 8, offset)
    return block(order, 1, "H2xI", link_type, snap_length, tail=options + bytes(4))


def packet(number, ticks, data, order="<"):
    return block(order, 6, "5I", number, *divmod(ticks, 1 << 32), len(data), len(data), tail=data)
