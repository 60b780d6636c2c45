"""SYN cookies. Linux keys them with a secret; these check against each other and nothing else."""

import zlib

from emu.ebpf.contexts import sock
from emu.ebpf.contexts.flows import IP_HEADER_BYTES, IPV4, IPV6, TCP
from emu.ebpf.contexts.sockets import TCP_HEADER_BYTES
from emu.ebpf.helpers.net.options import find_header_option
from emu.ebpf.helpers.net.sockets import socket_at
from emu.ebpf.helpers.registry import helper
from emu.ebpf.isa.integers import U32
from emu.ebpf.maps.targets import Sockets
from emu.ebpf.runtime.errno import EACCES, EINVAL, ENOENT, EPROTONOSUPPORT
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import Memory

_SEGMENT_SIZES = {IPV4: (536, 1300, 1440, 1460), IPV6: (1220, 1420, 1440, 8940)}
_ADDRESSES = {IPV4: slice(12, 20), IPV6: slice(8, 40)}
_VERSIONS = {4: IPV4, 6: IPV6}
_SEGMENT_SIZE_OPTION = 2
_FLAGS, _FIN, _SYN, _RST, _ACK = 13, 1, 2, 4, 16


def _base(memory: Memory, protocol: int, ip: int, tcp: bytes) -> int:
    """A cookie is this, plus the client's sequence number and the index of its segment size."""
    addresses = memory.read(ip, IP_HEADER_BYTES[protocol])[_ADDRESSES[protocol]]
    return zlib.crc32(addresses + tcp[:4])


def _generate(memory: Memory, protocol: int, ip: int, tcp_address: int, size: int) -> int:
    tcp, sizes = memory.read(tcp_address, size & U32), _SEGMENT_SIZES[protocol]
    if len(tcp) < TCP_HEADER_BYTES or len(tcp) != 4 * (tcp[12] >> 4):
        return -EINVAL
    option = find_header_option(tcp, _SEGMENT_SIZE_OPTION, b"") or b""
    offered = int.from_bytes(option[2:], "big") if len(option) == 4 else 0
    index = sum(offered >= size for size in sizes[1:])
    cookie = _base(memory, protocol, ip, tcp) + int.from_bytes(tcp[4:8], "big") + index
    return sizes[index] << 32 | cookie & U32


def _is_valid(memory: Memory, protocol: int, ip: int, tcp_address: int) -> bool:
    tcp = memory.read(tcp_address, TCP_HEADER_BYTES)
    sequence, acknowledged = int.from_bytes(tcp[4:8], "big"), int.from_bytes(tcp[8:12], "big")
    index = acknowledged - sequence - _base(memory, protocol, ip, tcp) & U32
    return index < len(_SEGMENT_SIZES[protocol])


@helper("bpf_tcp_raw_gen_syncookie_ipv4")
def generate_for_ipv4(memory: Memory, ip: int, tcp: int, size: int) -> int:
    return _generate(memory, IPV4, ip, tcp, size)


@helper("bpf_tcp_raw_gen_syncookie_ipv6")
def generate_for_ipv6(memory: Memory, ip: int, tcp: int, size: int) -> int:
    return _generate(memory, IPV6, ip, tcp, size)


@helper("bpf_tcp_raw_check_syncookie_ipv4")
def check_for_ipv4(memory: Memory, ip: int, tcp: int) -> int:
    return 0 if _is_valid(memory, IPV4, ip, tcp) else -EACCES


@helper("bpf_tcp_raw_check_syncookie_ipv6")
def check_for_ipv6(memory: Memory, ip: int, tcp: int) -> int:
    return 0 if _is_valid(memory, IPV6, ip, tcp) else -EACCES


def _protocol_for_listener(
    run: Invocation, memory: Memory, sockets: Sockets, address: int, ip: int, ip_size: int
) -> int:
    """The IP header's protocol, or a negative error number."""
    socket = socket_at(run, memory, sockets, address) if address else None
    if socket is None or (socket["protocol"], socket["state"]) != (TCP, sock.LISTEN):
        return -EINVAL
    protocol = _VERSIONS.get(memory.read_int(ip, 1) >> 4)
    if protocol is None:
        return -EPROTONOSUPPORT
    return protocol if ip_size & U32 >= IP_HEADER_BYTES[protocol] else -EINVAL


@helper("bpf_tcp_gen_syncookie")
def generate(
    run: Invocation,
    memory: Memory,
    sockets: Sockets,
    socket: int,
    ip: int,
    ip_size: int,
    tcp: int,
    size: int,
) -> int:
    if (protocol := _protocol_for_listener(run, memory, sockets, socket, ip, ip_size)) < 0:
        return protocol
    if memory.read_int(tcp + _FLAGS, 1) & (_FIN | _SYN | _RST | _ACK) != _SYN:
        return -EINVAL
    return _generate(memory, protocol, ip, tcp, size)


@helper("bpf_tcp_check_syncookie")
def check(
    run: Invocation,
    memory: Memory,
    sockets: Sockets,
    socket: int,
    ip: int,
    ip_size: int,
    tcp: int,
    size: int,
) -> int:
    if size & U32 < TCP_HEADER_BYTES:
        return -EINVAL
    if (protocol := _protocol_for_listener(run, memory, sockets, socket, ip, ip_size)) < 0:
        return protocol
    is_plain_ack = memory.read_int(tcp + _FLAGS, 1) & (_SYN | _RST | _ACK) == _ACK
    return 0 if is_plain_ack and _is_valid(memory, protocol, ip, tcp) else -ENOENT
