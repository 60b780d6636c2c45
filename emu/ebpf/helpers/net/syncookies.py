"""SYN cookies. Linux keys them with a secret; these check against each other and nothing else."""

from emu.ebpf.contexts import sock
from emu.ebpf.contexts.flows import IPV4, IPV6, TCP, addresses_in, crc32, ip_header_bytes
from emu.ebpf.contexts.sockets import TCP_HEADER_BYTES
from emu.ebpf.helpers.net.header_options import find_header_option
from emu.ebpf.helpers.net.sockets import PROTOCOL, STATE, SocketFinder
from emu.ebpf.helpers.registry import helper
from emu.ebpf.isa.integers import U32
from emu.ebpf.runtime.cells import CLOCK
from emu.ebpf.runtime.errno import EACCES, EINVAL, ENOENT, EPROTONOSUPPORT
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import Bytes, Memory
from emu.jit import compiled, load

_SEGMENT_SIZES = (536, 1300, 1440, 1460, 1220, 1420, 1440, 8940)  # for IPv4, then for IPv6
_SIZES_EACH = 4
_MINUTES_VALID = 2  # the one in which it was made, and the next
_SEGMENT_SIZE_OPTION = 2
_FLAGS, _FIN, _SYN, _RST, _ACK = 13, 1, 2, 4, 16


@compiled
def _base(memory: Memory, protocol: int, ip: int, tcp: Bytes, minute: int) -> int:
    """A cookie is this, plus the client's sequence number and the index of its segment size."""
    addresses = addresses_in(protocol, memory.view(ip, ip_header_bytes(protocol)))
    return crc32(tcp[:4], crc32(addresses, minute & U32))


@compiled
def _minute(run: Invocation) -> int:
    return 0 if run.has_old_rules else run.cells[CLOCK] // (60 * 10**9)


@compiled
def _generate(
    run: Invocation, memory: Memory, protocol: int, ip: int, tcp_address: int, size: int
) -> int:
    tcp, first = memory.view(tcp_address, size & U32), 0 if protocol == IPV4 else _SIZES_EACH
    if len(tcp) < TCP_HEADER_BYTES or len(tcp) != 4 * (tcp[12] >> 4):
        return -EINVAL
    option = find_header_option(tcp, _SEGMENT_SIZE_OPTION, b"")
    offered = int.from_bytes(option[2:], "big") if len(option) == 4 else 0
    index = _SIZES_EACH - 1
    while index and offered < _SEGMENT_SIZES[first + index]:
        index -= 1
    cookie = (
        _base(memory, protocol, ip, tcp, _minute(run)) + int.from_bytes(tcp[4:8], "big") + index
    )
    return _SEGMENT_SIZES[first + index] << 32 | cookie & U32


@compiled
def _is_valid(run: Invocation, memory: Memory, protocol: int, ip: int, tcp_address: int) -> bool:
    tcp = memory.view(tcp_address, TCP_HEADER_BYTES)
    sequence, acknowledged = int.from_bytes(tcp[4:8], "big"), int.from_bytes(tcp[8:12], "big")
    for age in range(1 if run.has_old_rules else _MINUTES_VALID):
        base = _base(memory, protocol, ip, tcp, _minute(run) - age)
        if acknowledged - sequence - base & U32 < _SIZES_EACH:
            return True
    return False


@helper("bpf_tcp_raw_gen_syncookie_ipv4")
@compiled
def generate_for_ipv4(run: Invocation, memory: Memory, ip: int, tcp: int, size: int) -> int:
    return _generate(run, memory, IPV4, ip, tcp, size)


@helper("bpf_tcp_raw_gen_syncookie_ipv6")
@compiled
def generate_for_ipv6(run: Invocation, memory: Memory, ip: int, tcp: int, size: int) -> int:
    return _generate(run, memory, IPV6, ip, tcp, size)


@helper("bpf_tcp_raw_check_syncookie_ipv4")
@compiled
def check_for_ipv4(run: Invocation, memory: Memory, ip: int, tcp: int) -> int:
    return 0 if _is_valid(run, memory, IPV4, ip, tcp) else -EACCES


@helper("bpf_tcp_raw_check_syncookie_ipv6")
@compiled
def check_for_ipv6(run: Invocation, memory: Memory, ip: int, tcp: int) -> int:
    return 0 if _is_valid(run, memory, IPV6, ip, tcp) else -EACCES


@compiled
def _protocol_for_listener(
    memory: Memory, finder: SocketFinder, address: int, ip: int, ip_size: int
) -> int:
    """The IP header's protocol, or a negative error number."""
    if not address:
        return -EINVAL
    socket = finder.at(address)
    if load(socket, PROTOCOL, 4) != TCP or load(socket, STATE, 4) != sock.LISTEN:
        return -EINVAL
    if (version := memory.read_int(ip, 1) >> 4) not in (4, 6):
        return -EPROTONOSUPPORT
    protocol = IPV4 if version == 4 else IPV6
    return protocol if ip_size & U32 >= ip_header_bytes(protocol) else -EINVAL


@helper("bpf_tcp_gen_syncookie")
@compiled
def generate(
    memory: Memory,
    finder: SocketFinder,
    socket: int,
    ip: int,
    ip_size: int,
    tcp: int,
    size: int,
) -> int:
    if (protocol := _protocol_for_listener(memory, finder, socket, ip, ip_size)) < 0:
        return protocol
    if memory.read_int(tcp + _FLAGS, 1) & (_FIN | _SYN | _RST | _ACK) != _SYN:
        return -EINVAL
    return _generate(finder.run, memory, protocol, ip, tcp, size)


@helper("bpf_tcp_check_syncookie")
@compiled
def check(
    memory: Memory,
    finder: SocketFinder,
    socket: int,
    ip: int,
    ip_size: int,
    tcp: int,
    size: int,
) -> int:
    if size & U32 < TCP_HEADER_BYTES:
        return -EINVAL
    if (protocol := _protocol_for_listener(memory, finder, socket, ip, ip_size)) < 0:
        return protocol
    is_plain_ack = memory.read_int(tcp + _FLAGS, 1) & (_SYN | _RST | _ACK) == _ACK
    return 0 if is_plain_ack and _is_valid(finder.run, memory, protocol, ip, tcp) else -ENOENT
