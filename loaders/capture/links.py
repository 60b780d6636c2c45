"""Turns the frames of each supported link type into Ethernet frames."""

from collections.abc import Callable

from emu.errors import InputError

ETHERNET = 1

_IPV4, _IPV6, _UNKNOWN = b"\x08\x00", b"\x86\xdd", b"\0\0"
_NO_ADDRESS, _BROADCAST = bytes(6), b"\xff" * 6
_BY_IP_VERSION = {4: _IPV4, 6: _IPV6}
_BY_ADDRESS_FAMILY = {2: _IPV4} | dict.fromkeys((10, 23, 24, 28, 30), _IPV6)  # each OS has its own
_COOKED_BROADCAST = 1
_COOKED_802_3 = (b"\0\x01", b"\0\x04")  # these frames had a length where others have a type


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


_CONVERTERS: dict[int, Callable[[bytes], bytes]] = {
    ETHERNET: bytes,
    0: _loopback,
    108: _loopback,
    113: _cooked,
    276: _cooked_v2,
    **dict.fromkeys((12, 14, 101, 228, 229), _raw_ip),
}
_UNSUPPORTED = {
    6: "Token Ring",
    8: "SLIP",
    9: "PPP",
    10: "FDDI",
    50: "PPP in HDLC",
    51: "PPPoE",
    104: "Cisco HDLC",
    105: "IEEE 802.11",
    107: "Frame Relay",
    117: "pflog",
    119: "802.11 with a Prism header",
    127: "802.11 with a radiotap header",
    187: "Bluetooth HCI",
    189: "USB",
    192: "PPI",
    195: "IEEE 802.15.4",
    197: "ERF",
    201: "Bluetooth HCI",
    220: "USB",
    227: "SocketCAN",
    239: "NFLOG",
    249: "USB",
    251: "Bluetooth LE",
    252: "Wireshark exported PDU",
    253: "Netlink",
    258: "Apple PKTAP",
}


def converter(link_type: int) -> Callable[[bytes], bytes]:
    if link_type not in _CONVERTERS:
        name = f" ({_UNSUPPORTED[link_type]})" if link_type in _UNSUPPORTED else ""
        raise InputError(
            f"link type {link_type}{name} is not supported; "
            "emu reads Ethernet, Linux cooked, raw IP and loopback captures"
        )
    return _CONVERTERS[link_type]
