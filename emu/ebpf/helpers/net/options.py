"""Socket options."""

from collections.abc import Callable
from typing import NamedTuple

from emu.ebpf.contexts.flows import AF_INET, AF_INET6, TCP
from emu.ebpf.contexts.sock import CLOSE, NEW_SYN_RECV, TIME_WAIT, SocketContext
from emu.ebpf.contexts.sockets import SockOps
from emu.ebpf.contexts.structs import GuestStruct
from emu.ebpf.helpers.net.skb import fill
from emu.ebpf.helpers.net.sockets import is_full
from emu.ebpf.helpers.registry import helper
from emu.ebpf.isa.integers import U32, s32
from emu.ebpf.model.structs import KernelStructs
from emu.ebpf.runtime.errno import EINVAL, ENODEV, ENOENT
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import Memory
from emu.ebpf.runtime.output import Output

_IP, _SOCKET, _IPV6 = 0, 1, 41
_SEND_BUFFER, _RECEIVE_BUFFER, _DEVICE_NAME = (_SOCKET, 7), (_SOCKET, 8), (_SOCKET, 25)
_CONGESTION, _CALLBACKS = (TCP, 13), (TCP, 1008)
_BUFFER_BYTES = 212992  # Linux's default size, and the most that may be asked for
_MOST = (1 << 31) - 1
_ANY, _POSITIVE, _SECONDS, _TRIES = (
    range(-_MOST - 1, _MOST + 1),
    range(1, _MOST + 1),
    range(1, 32768),
    range(1, 128),
)
_TYPE_OF_SERVICE, _TRAFFIC_CLASS, _ECN = (_IP, 1), (_IPV6, 67), 3
_SEGMENT_SIZE, _WINDOW_CLAMP, _SMALLEST_SEGMENT = (TCP, 2), (TCP, 10), 88
_ALL_CALLBACKS = 0x7F


class _Integer(NamedTuple):
    first: int
    allowed: range = _ANY
    kept: Callable[[int], int] = int  # what Linux makes of a value


def _buffer(smallest: int) -> _Integer:
    """Linux doubles a size, to allow for its own bookkeeping."""
    return _Integer(_BUFFER_BYTES, _ANY, lambda n: max(2 * min(n & U32, _BUFFER_BYTES), smallest))


def _switch(first: int = 0) -> _Integer:
    return _Integer(first, _ANY, lambda value: int(value != 0))


# The integer options that Linux lets programs use, by level and name.
_INTEGERS = {
    (_SOCKET, 2): _switch(),  # SO_REUSEADDR
    _SEND_BUFFER: _buffer(4608),
    _RECEIVE_BUFFER: _buffer(2304),
    (_SOCKET, 9): _switch(),  # SO_KEEPALIVE
    (_SOCKET, 15): _switch(),  # SO_REUSEPORT
    (_SOCKET, 18): _Integer(1, _ANY, lambda n: _MOST if n < 0 else n or 1),  # SO_RCVLOWAT
    (_SOCKET, 47): _Integer(-1),  # SO_MAX_PACING_RATE
    (_SOCKET, 74): _Integer(1, range(-1, 2), abs),  # SO_TXREHASH
    _TYPE_OF_SERVICE: _Integer(0, _ANY, lambda n: n & 0xFF),
    _TRAFFIC_CLASS: _Integer(0, range(-1, 256), lambda n: max(n, 0)),
    (_IPV6, 70): _switch(1),  # IPV6_AUTOFLOWLABEL
    (TCP, 1): _switch(),  # TCP_NODELAY
    _SEGMENT_SIZE: _Integer(536, range(32768), lambda n: n or 536),
    (TCP, 4): _Integer(7200, _SECONDS),  # TCP_KEEPIDLE
    (TCP, 5): _Integer(75, _SECONDS),  # TCP_KEEPINTVL
    (TCP, 6): _Integer(9, _TRIES),  # TCP_KEEPCNT
    (TCP, 7): _Integer(6, _TRIES),  # TCP_SYNCNT
    _WINDOW_CLAMP: _Integer(0, _ANY, lambda n: n and max(n & U32, 1152)),
    (TCP, 16): _Integer(0, range(2)),  # TCP_THIN_LINEAR_TIMEOUTS
    (TCP, 18): _Integer(0, range(_MOST + 1)),  # TCP_USER_TIMEOUT
    (TCP, 25): _Integer(0),  # TCP_NOTSENT_LOWAT
    (TCP, 27): _Integer(0, range(3)),  # TCP_SAVE_SYN
    (TCP, 44): _Integer(120_000, range(1000, 120_001)),  # TCP_RTO_MAX_MS
    (TCP, 1001): _Integer(10, _POSITIVE),  # TCP_BPF_IW
    (TCP, 1002): _Integer(-1, _POSITIVE),  # TCP_BPF_SNDCWND_CLAMP
    (TCP, 1003): _Integer(200_000, range(4001, 200_001)),  # TCP_BPF_DELACK_MAX, from 2 ticks
    (TCP, 1004): _Integer(200_000, range(4001, 200_001)),  # TCP_BPF_RTO_MIN
    _CALLBACKS: _Integer(0, range(_ALL_CALLBACKS + 1)),
}
_SOCKET_FIELDS = {(_SOCKET, 12): "priority", (_SOCKET, 36): "mark", (_SOCKET, 62): "bound_dev_if"}
_DEVICES = {"": 0, "lo": 1}
_CONGESTION_CONTROLS = (
    *("reno", "cubic", "bbr", "bic", "cdg", "dctcp", "highspeed", "htcp", "hybla", "illinois"),
    *("lp", "nv", "scalable", "vegas", "veno", "westwood", "yeah"),
)


class _Socket(NamedTuple):
    fields: GuestStruct | dict[str, int]
    options: dict[tuple[int, int], int | str]

    def has_level(self, level: int) -> bool:
        fields = self.fields
        levels = {
            _SOCKET: True,
            _IP: fields["family"] in (AF_INET, AF_INET6),
            _IPV6: fields["family"] == AF_INET6,
            TCP: fields["protocol"] == TCP,
        }
        return fields["state"] not in (TIME_WAIT, NEW_SYN_RECV) and levels.get(level, False)


class _Sockets:
    """A tracing program names a `struct sock`, which is for TCP and IPv4 unless it says more."""

    def __init__(self, run: Invocation, structs: KernelStructs) -> None:
        self.run, self._structs = run, structs
        self._traced: dict[int, _Socket] = {}

    def at(self, address: int) -> _Socket:
        context, read = self.run.context, self._structs.read
        if not context.has_kernel_structs:
            if (
                not isinstance(context, SocketContext)
                or address != context.socket.address
                or context.has_old_rules
            ):
                context = self.run.context_at(address, SocketContext)
            return _Socket(context.socket, context.options)
        if address not in self._traced:
            first = {name: read("sock", address, f"sk_{name}", 4) for name in ("priority", "mark")}
            first["bound_dev_if"] = read("sock_common", address, "skc_bound_dev_if", 4)
            self._traced[address] = _Socket(first, {})
        fields = self._traced[address].fields
        fields["family"] = read("sock_common", address, "skc_family", 2) or AF_INET
        fields["state"] = read("sock_common", address, "skc_state", 1)
        fields["protocol"] = read("sock", address, "sk_protocol", 2) or TCP
        return self._traced[address]


@helper("bpf_setsockopt")
def set_option(
    sockets: _Sockets,
    memory: Memory,
    output: Output,
    ctx: int,
    level: int,
    name: int,
    source: int,
    size: int,
) -> int:
    socket, option = sockets.at(ctx), (s32(level), s32(name))
    data, is_checked = memory.read(source, size & U32), not sockets.run.has_old_rules
    if not socket.has_level(option[0]):
        return -EINVAL
    if option in (_CONGESTION, _DEVICE_NAME):
        error = _set_name(socket, option, data, is_checked=is_checked)
    else:
        error = _set_integer(socket, option, data, is_checked=is_checked)
    if not error and sockets.run.context.has_kernel_structs:
        output.record("setsockopt", level=option[0], name=option[1], value=socket.options[option])
    return error


def _set_name(socket: _Socket, option: tuple[int, int], data: bytes, *, is_checked: bool) -> int:
    name = data[:15].partition(b"\0")[0].decode(errors="replace")
    if is_checked and option == _DEVICE_NAME:
        if name not in _DEVICES:
            return -ENODEV
        socket.fields["bound_dev_if"] = _DEVICES[name]
    elif is_checked and name not in _CONGESTION_CONTROLS:
        return -EINVAL if len(data) < 2 else -ENOENT
    socket.options[option] = name
    return 0


def _set_integer(socket: _Socket, option: tuple[int, int], data: bytes, *, is_checked: bool) -> int:
    if len(data) != 4 or not (option in _INTEGERS or option in _SOCKET_FIELDS):
        return -EINVAL
    value = int.from_bytes(data, "little", signed=True)
    if option in _SOCKET_FIELDS:
        socket.fields[_SOCKET_FIELDS[option]] = value & U32
    elif is_checked or option in (_SEND_BUFFER, _RECEIVE_BUFFER):
        is_too_small = (option == _SEGMENT_SIZE and 0 < value < _SMALLEST_SEGMENT) or (
            option == _WINDOW_CLAMP and not value and socket.fields["state"] != CLOSE
        )
        if is_too_small or value not in _INTEGERS[option].allowed:
            return -EINVAL
        value = _INTEGERS[option].kept(value)
        if option in (_TYPE_OF_SERVICE, _TRAFFIC_CLASS) and socket.fields["protocol"] == TCP:
            value &= ~_ECN  # those bits are TCP's own
    socket.options[option] = value
    return 0


@helper("bpf_getsockopt")
def get_option(
    sockets: _Sockets, memory: Memory, ctx: int, level: int, name: int, buffer: int, size: int
) -> int:
    socket, option = sockets.at(ctx), (s32(level), s32(name))
    size, value = size & U32, None
    if option == _CONGESTION and size > 1:
        value = str(socket.options.get(option, "cubic")).encode()[: size - 1]
    elif option in _SOCKET_FIELDS and size == 4:
        value = socket.fields[_SOCKET_FIELDS[option]].to_bytes(4, "little")
    elif option in _INTEGERS and size == 4:
        value = (int(socket.options.get(option, _INTEGERS[option].first)) & U32).to_bytes(
            4, "little"
        )
    if value is None or not socket.has_level(option[0]):
        return fill(memory, buffer, size, b"", -EINVAL)
    return fill(memory, buffer, size, value, 0)


@helper("bpf_sock_ops_cb_flags_set")
def choose_callbacks(run: Invocation, ctx: int, flags: int) -> int:
    context = run.context_at(ctx, SockOps)
    if not is_full(context.socket.storage):
        return -EINVAL
    context.struct["bpf_sock_ops_cb_flags"] = context.options[_CALLBACKS] = flags & _ALL_CALLBACKS
    return s32(flags) & ~_ALL_CALLBACKS
