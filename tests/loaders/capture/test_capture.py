import gzip
import io
import re
import struct
import subprocess

import needs
import pytest
from captures import block, interface, packet, pcap, section
from hypothesis import given
from hypothesis import strategies as st

from emu.errors import InputError
from emu.loaders.capture.packets import PacketBatch
from emu.loaders.capture.pcap import PcapWriter, read_capture
from emu.loaders.capture.source import MAX_RECORD_BYTES

SENDER = bytes.fromhex("020000000001")
IPV4 = bytes.fromhex("4500001c 00000000 40110000 0a000001 0a000002 04d20035 00080000")
IPV6 = bytes.fromhex("60000000 00003b40") + bytes(32)
FRAME = bytes(6) + SENDER + b"\x08\0" + IPV4
TIME = 1_700_000_000_123_456_000


class Trickle(io.RawIOBase):
    """A pipe that gives a few bytes at a time."""

    def __init__(self, data):
        self.data = io.BytesIO(data)

    def readinto(self, buffer):
        return self.data.readinto(memoryview(buffer)[:7])


def frames(data, stream=io.BytesIO):
    return [each for batch in read_capture(stream(data)) for each in batch.checked().frames()]


def frames_before_error(data, message):
    found = []
    with pytest.raises(InputError, match=message):
        for batch in read_capture(io.BytesIO(data)):
            found += batch.checked().frames()
    return found


def as_pcapng(packets, order="<"):
    blocks = b"".join(packet(0, time, data, order) for time, data in packets)
    return section(order) + interface(1, order, resolution=9) + blocks


@given(
    st.lists(st.tuples(st.integers(0, 1 << 51).map(lambda n: n * 1000), st.binary(max_size=70))),
    st.sampled_from("<>"),
    st.sampled_from([1, 1000, "pcapng"]),
    st.sampled_from([bytes, gzip.compress]),
    st.sampled_from([io.BytesIO, Trickle]),
)
def test_every_container_gives_the_same_packets(packets, order, form, wrap, stream):
    data = as_pcapng(packets, order) if form == "pcapng" else pcap(packets, 1, order, form)
    assert frames(wrap(data), stream) == packets


@pytest.mark.parametrize(
    "write", [pcap, as_pcapng, lambda packets: gzip.compress(pcap(packets), 1)]
)
def test_long_captures_come_in_batches(write, tmp_path):
    packets = [(TIME + n * 1000, n.to_bytes(2) * (n % 700)) for n in range(4000)]
    (tmp_path / "long").write_bytes(write(packets))
    with open(tmp_path / "long", "rb") as stream:
        batches = list(read_capture(stream))
    assert [each for batch in batches for each in batch.checked().frames()] == packets
    assert len(batches) == 3
    assert 0 < batches[0].progress <= batches[-1].progress == 1


@pytest.mark.parametrize(
    ("link_type", "data", "expected"),
    [
        (113, struct.pack(">3H8sH", 0, 1, 6, SENDER, 0x0800) + IPV4, FRAME),
        (113, struct.pack(">3H8sH", 1, 1, 6, SENDER, 0x0800) + IPV4, b"\xff" * 6 + FRAME[6:]),
        (276, struct.pack(">H2xIH2B8s", 0x0800, 3, 1, 0, 6, SENDER) + IPV4, FRAME),
        (101, IPV4, bytes(12) + FRAME[12:]),
        (228, IPV4, bytes(12) + FRAME[12:]),
        (101, IPV6, bytes(12) + b"\x86\xdd" + IPV6),
        (229, IPV6, bytes(12) + b"\x86\xdd" + IPV6),
        (0, b"\2\0\0\0" + IPV4, bytes(12) + FRAME[12:]),
        (108, b"\0\0\0\x1e" + IPV6, bytes(12) + b"\x86\xdd" + IPV6),
    ],
)
def test_link_types_become_ethernet(link_type, data, expected):
    assert frames(pcap([(TIME, data)], link_type)) == [(TIME, expected)]


def test_link_type_and_clock_belong_to_each_interface():
    data = section() + interface(1) + interface(101, resolution=0x8A, offset=100) + interface(127)
    data += packet(0, 5, FRAME) + block("<", 5, "3I", 0, 0, 0) + packet(1, 1536, IPV4)
    data += section(">") + interface(1, ">", resolution=3) + packet(0, 7, FRAME, ">")
    assert frames(data) == [
        (5000, FRAME),
        (101_500_000_000, bytes(12) + FRAME[12:]),
        (7_000_000, FRAME),
    ]


def test_simple_and_obsolete_blocks():
    data = section() + interface(snap_length=30)
    data += block("<", 2, "2H4I", 0, 0, 0, 9, 3, 3, tail=b"old")
    data += block("<", 3, "I", len(FRAME), tail=FRAME[:30]) + block("<", 3, "I", 5, tail=b"short")
    assert frames(data) == [(9000, b"old"), (9000, FRAME[:30] + bytes(12)), (9000, b"short")]


def test_a_long_block_of_no_interest_is_passed_over():
    secrets = block("<", 10, "", tail=bytes(3 * MAX_RECORD_BYTES))
    assert frames(section() + secrets + interface() + packet(0, 0, FRAME)) == [(0, FRAME)]


def test_concatenated_gzip_members():
    data = pcap([(0, FRAME)] * 2)
    assert frames(gzip.compress(data[:50]) + gzip.compress(data[50:])) == [(0, FRAME)] * 2


@pytest.mark.parametrize("write", [pcap, as_pcapng])
@pytest.mark.parametrize("missing", [1, len(FRAME) + 5])
def test_a_cut_file_gives_its_whole_packets_first(write, missing):
    data = write([(0, FRAME)] * 3)[:-missing]
    assert frames_before_error(data, "after packet 2: the capture is cut short") == [(0, FRAME)] * 2


def test_a_cut_gzip_file_does_too():
    data = gzip.compress(pcap([(0, FRAME)] * 3), compresslevel=0)[:-12]
    assert len(frames_before_error(data, "gzip data is cut short")) == 2


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"45 00 00 1c", "not a pcap or pcapng"),
        (pcap([])[:10], "cut short"),
        (b"\x28\xb5\x2f\xfd", "zstd"),
        (b"\x1f\x8b" + bytes(30), "gzip data is damaged"),
        (pcap([], 127), r"link type 127 \(802.11 with a radiotap header\)"),
        (pcap([(0, b"abc")], 113), "shorter than its link-layer header"),
        (pcap([(0, bytes(MAX_RECORD_BYTES))]), "limit of 1 MiB"),
        (section() + packet(0, 0, FRAME), "interface 0"),
        (section() + interface(resolution=0) + packet(0, 1 << 40, FRAME), "1970 to 2106"),
        (section() + interface() + block("<", 6, "5I", 0, 0, 0, 99, 99), "damaged"),
        (section() + bytes(12), "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(data, message):
    assert frames_before_error(data, message) == []


@pytest.mark.parametrize(
    "change",
    [
        {"packets": 2},
        {"packets": 0},
        {"packets": 1.0},
        {"records": bytes(15)},
        {"records": bytes(17)},
        {"records": "text"},
        {"tick": 0},
    ],
)
def test_a_stored_batch_is_checked(change):
    with pytest.raises(InputError, match="damaged"):
        PacketBatch.of_frame(FRAME)._replace(**change).checked()


def tcpdump(data, *flags):
    command = [needs.program("tcpdump"), *flags, "-ttnr", "-"]
    return subprocess.run(command, input=data, capture_output=True).stdout


def test_tcpdump_reads_pcapng_clocks_alike():
    data = (
        section(">") + interface(1, ">", resolution=0x8A, offset=100) + packet(0, 1536, FRAME, ">")
    )
    assert tcpdump(data).startswith(b"101.500000 IP")
    assert frames(data) == [(101_500_000_000, FRAME)]


def test_tcpdump_opens_what_is_written():
    stream = io.BytesIO()
    PcapWriter(stream).write(TIME, FRAME)
    assert stream.getvalue() == pcap([(TIME, FRAME)], tick=1)
    assert tcpdump(stream.getvalue()).startswith(
        b"1700000000.123456 IP 10.0.0.1.1234 > 10.0.0.2.53"
    )


def classic(records, magic=0xA1B2C3D4, version=(2, 4), order="<", more=b""):
    """`records` are a header's two lengths, as they are to be written, and bytes."""
    return struct.pack(order + "I2H4I", magic, *version, 0, 0, 96, 1) + b"".join(
        struct.pack(order + "4I", 7, 5, first, second) + more + data
        for first, second, data in records
    )


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    ("form", "lengths"),
    [
        ({}, (42, 60)),
        ({"magic": 0xA1B2CD34, "more": b"\xee" * 8}, (42, 60)),
        ({"version": (2, 2)}, (60, 42)),
        ({"version": (2, 3)}, (60, 42)),
        ({"version": (2, 3)}, (42, 60)),
        ({"version": (543, 0)}, (60, 42)),
    ],
)
def test_every_form_of_pcap_that_tcpdump_reads(form, lengths, order):
    data = classic([(42, 42, FRAME), (*lengths, FRAME)] * 2, order=order, **form)
    assert frames(data) == [(7_000_005_000, FRAME), (7_000_005_000, FRAME + bytes(18))] * 2
    assert sum(batch.padded for batch in read_capture(io.BytesIO(data))) == 2
    seen = re.findall(rb"7.000005 .*length (\d+): 10.0.0.1.1234", tcpdump(data, "-e"))
    assert seen == [b"42", b"60"] * 2


def test_padding_does_not_swell_a_batch():
    data = classic([(1, 200_000, b"x")] * 20 + [(1, 1 << 31, b"x")])
    sizes = []
    with pytest.raises(InputError, match=r"after packet 20: .*limit of 1 MiB"):
        for batch in read_capture(io.BytesIO(data)):
            sizes.append(len(batch.records))
    assert max(sizes) <= MAX_RECORD_BYTES


SNAP = bytes.fromhex("aaaa03000000 0800")
PKTAP = struct.pack("<3I", 108, 1, 1).ljust(108, b"\0")


@pytest.mark.parametrize(
    ("link_type", "header"),
    [
        (6, b"\x10\x40" + bytes(12) + SNAP),
        (6, b"\x10\x40" + bytes(6) + b"\x80" + bytes(5) + b"\4\0\0\0" + SNAP),
        (8, b"\0\x40" + bytes(14)),
        (9, b"\xff\3\0\x21"),
        (9, b"\x21"),
        (10, b"\x50" + bytes(12) + SNAP),
        (50, b"\xff\3\0\x21"),
        (50, b"\x0f\0\x08\0"),
        (51, b"\x11\0\0\1\0\x1e\0\x21"),
        (100, SNAP),
        (104, b"\x0f\0\x08\0"),
        (109, b"\2" + bytes(11)),
        (192, struct.pack("<2xHI", 8, 1) + bytes(12) + b"\x08\0"),
        (226, b"\1\2" + bytes(22)),
        (239, b"\2\0\0\0" + struct.pack("<2H4x2H", 7, 10, 4 + len(IPV4), 9)),
        (240, bytes(16) + b"\x08\0"),
        (241, bytes(24) + b"\x08\0"),
    ],
)
def test_other_links_that_carry_ip(link_type, header):
    data = pcap([(TIME, header + IPV4)], link_type)
    assert frames(data) == [(TIME, bytes(12) + FRAME[12:])]
    assert b"10.0.0.1.1234 > 10.0.0.2.53" in tcpdump(data)


@pytest.mark.parametrize(
    ("link_type", "header"), [(117, b"\x3d\2" + bytes(62)), (258, PKTAP + bytes(12) + b"\x08\0")]
)
def test_links_of_bsd_and_macos(link_type, header):
    assert frames(pcap([(TIME, header + IPV4)], link_type)) == [(TIME, bytes(12) + FRAME[12:])]
