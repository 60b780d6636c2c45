"""Turns the frames of each supported link type into Ethernet frames."""

import struct
from collections.abc import Callable

from emu.errors import InputError

ETHERNET = 1

_IPV4, _IPV6, _UNKNOWN = b"\x08\x00", b"\x86\xdd", b"\0\0"
_NO_ADDRESS, _BROADCAST = bytes(6), b"\xff" * 6
_BY_IP_VERSION = {4: _IPV4, 6: _IPV6}
_BY_ADDRESS_FAMILY = {2: _IPV4} | dict.fromkeys((10, 23, 24, 28, 30), _IPV6)  # each OS has its own
_COOKED_BROADCAST = 1
_COOKED_802_3 = (b"\0\x01", b"\0\x04")  # these frames had a length where others have a type
_BY_PPP_PROTOCOL = {0x21: _IPV4, 0x57: _IPV6, 0x281: b"\x88\x47", 0x283: b"\x88\x48"}
_SNAP = b"\xaa\xaa\x03\0\0"
_NFLOG_PAYLOAD = 9

Converter = Callable[[bytes], bytes]


def _raw_ip(frame: bytes) -> bytes:
    return bytes(12) + _BY_IP_VERSION.get(frame[0] >> 4 if frame else 0, _UNKNOWN) + frame


def _loopback(frame: bytes) -> bytes:
    _require_header(frame, 4)
    family = frame[0] or frame[3]  # in either byte order
    return bytes(12) + _BY_ADDRESS_FAMILY.get(family, _UNKNOWN) + frame[4:]


def _cooked(frame: bytes) -> bytes:
    _require_header(frame, 16)
    return _uncook(frame[1], frame[6 : 6 + frame[5]], frame[14:16], frame[16:])


def _cooked_v2(frame: bytes) -> bytes:
    _require_header(frame, 20)
    return _uncook(frame[10], frame[12 : 12 + frame[11]], frame[:2], frame[20:])


def _uncook(packet_type: int, sender: bytes, protocol: bytes, payload: bytes) -> bytes:
    destination = _BROADCAST if packet_type == _COOKED_BROADCAST else _NO_ADDRESS
    if protocol in _COOKED_802_3:
        protocol = min(len(payload), 1500).to_bytes(2, "big")
    return destination + (sender if len(sender) == 6 else _NO_ADDRESS) + protocol + payload


def _require_header(frame: bytes, size: int) -> None:
    if len(frame) < size:
        raise InputError(f"a packet of {len(frame)} bytes is shorter than its link-layer header")


def _behind(size: int, inner: Converter) -> Converter:
    """For a header of a fixed size that says nothing of use."""

    def convert(frame: bytes) -> bytes:
        _require_header(frame, size)
        return inner(frame[size:])

    return convert


def _ppp(frame: bytes) -> bytes:
    if frame[:1] in (b"\x0f", b"\x8f"):
        return _cisco_hdlc(frame)
    frame = frame.removeprefix(b"\xff\x03")
    _require_header(frame, 2)
    size = 1 if frame[0] & 1 else 2  # a compressed protocol field is one odd byte
    return bytes(12) + _BY_PPP_PROTOCOL.get(int.from_bytes(frame[:size]), _UNKNOWN) + frame[size:]


def _cisco_hdlc(frame: bytes) -> bytes:
    _require_header(frame, 4)
    return bytes(12) + frame[2:]


def _llc(frame: bytes, addresses: bytes = bytes(12)) -> bytes:
    if frame.startswith(_SNAP) and len(frame) >= 8:
        return addresses + frame[6:]
    return addresses + min(len(frame), 1500).to_bytes(2, "big") + frame


def _fddi(frame: bytes) -> bytes:
    _require_header(frame, 13)
    return _llc(frame[13:], frame[1:13])


def _token_ring(frame: bytes) -> bytes:
    _require_header(frame, 15)
    route = frame[14] & 0x1F if frame[8] & 0x80 else 0
    return _llc(frame[14 + route :], frame[2:8] + bytes([frame[8] & 0x7F]) + frame[9:14])


def _pflog(frame: bytes) -> bytes:
    _require_header(frame, 1)
    return _raw_ip(frame[frame[0] + -frame[0] % 4 :])


def _nflog(frame: bytes) -> bytes:
    """Attributes follow, in the writer's byte order, which their small types give away."""
    _require_header(frame, at := 4)
    while at + 4 <= len(frame):
        size, kind = struct.unpack_from("<2H" if frame[at + 2] else ">2H", frame, at)
        if kind == _NFLOG_PAYLOAD:
            return _raw_ip(frame[at + 4 : at + size])
        at += max(size + -size % 4, 4)
    return _raw_ip(b"")


def _wrapped(layout: str) -> Converter:
    """For a header that gives its own size, and then the link type of what follows."""
    header = struct.Struct(layout)

    def convert(frame: bytes) -> bytes:
        _require_header(frame, header.size)
        size, link_type = header.unpack_from(frame)
        if link_type in _WRAPPERS:
            raise InputError("a packet's link-layer headers nest")
        return converter(link_type)(frame[size:])

    return convert


_WRAPPERS = {192: _wrapped("<2xHI"), **dict.fromkeys((149, 258), _wrapped("<I4xI"))}  # PPI, PKTAP
_CONVERTERS: dict[int, Converter] = {
    ETHERNET: bytes,
    **dict.fromkeys((0, 108), _loopback),
    **dict.fromkeys((12, 14, 101, 228, 229), _raw_ip),
    **dict.fromkeys((9, 50), _ppp),
    **dict.fromkeys((104, 112), _cisco_hdlc),
    **dict.fromkeys((11, 100, 106), _llc),  # over ATM
    **_WRAPPERS,
    6: _token_ring,
    8: _behind(16, _raw_ip),  # SLIP
    10: _fddi,
    51: _behind(6, _ppp),  # PPPoE
    109: _behind(12, _raw_ip),  # OpenBSD's IPsec
    113: _cooked,
    117: _pflog,
    226: _behind(24, _raw_ip),  # Solaris's ipnet
    239: _nflog,
    240: _behind(4, bytes),  # netANALYZER
    241: _behind(12, bytes),  # the same, with the preamble
    276: _cooked_v2,
}
_UNSUPPORTED = {
    105: "IEEE 802.11",
    107: "Frame Relay",
    119: "802.11 with a Prism header",
    127: "802.11 with a radiotap header",
    187: "Bluetooth HCI",
    189: "USB",
    195: "IEEE 802.15.4",
    197: "ERF",
    201: "Bluetooth HCI",
    220: "USB",
    227: "SocketCAN",
    249: "USB",
    251: "Bluetooth LE",
    252: "Wireshark exported PDU",
    253: "Netlink",
}


def converter(link_type: int) -> Converter:
    if link_type not in _CONVERTERS:
        name = f" ({_UNSUPPORTED[link_type]})" if link_type in _UNSUPPORTED else ""
        raise InputError(
            f"link type {link_type}{name} is not supported; "
            "emu reads captures of Ethernet, and of IP over Linux cooked, PPP and other wired links"
        )
    return _CONVERTERS[link_type]
