"""Socket options, and the TCP header options that sock_ops programs read and write."""

from emu.ebpf.contexts.flows import AF_INET, AF_INET6, TCP
from emu.ebpf.contexts.sock import SocketContext
from emu.ebpf.contexts.sockets import TCP_HEADER_BYTES, SockOps
from emu.ebpf.helpers.net.skb import fill
from emu.ebpf.helpers.net.sockets import is_full
from emu.ebpf.helpers.registry import helper
from emu.ebpf.isa.integers import U32, s32
from emu.ebpf.runtime.errno import EEXIST, EINVAL, ENOENT, ENOMSG, ENOSPC, EPERM
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import Bytes, Memory
from emu.jit import compiled

_IP, _SOCKET, _IPV6 = 0, 1, 41
_SEND_BUFFER, _RECEIVE_BUFFER, _DEVICE_NAME = (_SOCKET, 7), (_SOCKET, 8), (_SOCKET, 25)
_CONGESTION, _CALLBACKS = (TCP, 13), (TCP, 1008)
_BUFFER_BYTES = 212992  # Linux's default size, and the most that may be asked for
_SMALLEST_BUFFER = {_SEND_BUFFER: 4608, _RECEIVE_BUFFER: 2304}

# The integer options that Linux lets programs use, by level and name, with their first values.
_INTEGERS = {
    (_SOCKET, 2): 0,  # SO_REUSEADDR
    _SEND_BUFFER: _BUFFER_BYTES,
    _RECEIVE_BUFFER: _BUFFER_BYTES,
    (_SOCKET, 9): 0,  # SO_KEEPALIVE
    (_SOCKET, 15): 0,  # SO_REUSEPORT
    (_SOCKET, 18): 1,  # SO_RCVLOWAT
    (_SOCKET, 47): -1,  # SO_MAX_PACING_RATE
    (_SOCKET, 74): 1,  # SO_TXREHASH
    (_IP, 1): 0,  # IP_TOS
    (_IPV6, 67): 0,  # IPV6_TCLASS
    (_IPV6, 70): 1,  # IPV6_AUTOFLOWLABEL
    (TCP, 1): 0,  # TCP_NODELAY
    (TCP, 2): 536,  # TCP_MAXSEG
    (TCP, 4): 7200,  # TCP_KEEPIDLE
    (TCP, 5): 75,  # TCP_KEEPINTVL
    (TCP, 6): 9,  # TCP_KEEPCNT
    (TCP, 7): 6,  # TCP_SYNCNT
    (TCP, 10): 0,  # TCP_WINDOW_CLAMP
    (TCP, 16): 0,  # TCP_THIN_LINEAR_TIMEOUTS
    (TCP, 18): 0,  # TCP_USER_TIMEOUT
    (TCP, 25): 0,  # TCP_NOTSENT_LOWAT
    (TCP, 27): 0,  # TCP_SAVE_SYN
    (TCP, 44): 120_000,  # TCP_RTO_MAX_MS
    (TCP, 1001): 10,  # TCP_BPF_IW
    (TCP, 1002): -1,  # TCP_BPF_SNDCWND_CLAMP
    (TCP, 1003): 200_000,  # TCP_BPF_DELACK_MAX
    (TCP, 1004): 200_000,  # TCP_BPF_RTO_MIN
    _CALLBACKS: 0,
}
_SOCKET_FIELDS = {(_SOCKET, 12): "priority", (_SOCKET, 36): "mark", (_SOCKET, 62): "bound_dev_if"}
_ALL_CALLBACKS = 0x7F

_RESERVE_OPTIONS, _WRITE_OPTIONS = 14, 15  # values of `op`
_END, _NO_OPERATION, _EXPERIMENTS = 0, 1, (253, 254)
_FROM_SYN = 1


def _applies(context: SocketContext, level: int) -> bool:
    socket = context.socket
    levels = {
        _SOCKET: True,
        _IP: socket["family"] in (AF_INET, AF_INET6),
        _IPV6: socket["family"] == AF_INET6,
        TCP: socket["protocol"] == TCP,
    }
    return is_full(socket.storage) and levels.get(level, False)


@helper("bpf_setsockopt")
def set_option(
    run: Invocation, memory: Memory, ctx: int, level: int, name: int, source: int, size: int
) -> int:
    context, option = run.context_at(ctx, SocketContext), (s32(level), s32(name))
    data = memory.read(source, size & U32)
    if not _applies(context, option[0]):
        return -EINVAL
    if option in (_CONGESTION, _DEVICE_NAME):
        context.options[option] = data[:15].partition(b"\0")[0].decode(errors="replace")
        return 0
    if len(data) != 4 or not (option in _INTEGERS or option in _SOCKET_FIELDS):
        return -EINVAL
    value = int.from_bytes(data, "little", signed=True)
    if option in _SOCKET_FIELDS:
        context.socket[_SOCKET_FIELDS[option]] = value
    elif option in _SMALLEST_BUFFER:  # Linux doubles it, to allow for its own bookkeeping
        value = max(2 * min(value & U32, _BUFFER_BYTES), _SMALLEST_BUFFER[option])
    context.options[option] = value
    return 0


@helper("bpf_getsockopt")
def get_option(
    run: Invocation, memory: Memory, ctx: int, level: int, name: int, buffer: int, size: int
) -> int:
    context, option = run.context_at(ctx, SocketContext), (s32(level), s32(name))
    size, value = size & U32, None
    if option == _CONGESTION and size > 1:
        value = str(context.options.get(option, "cubic")).encode()[: size - 1]
    elif option in _SOCKET_FIELDS and size == 4:
        value = context.socket[_SOCKET_FIELDS[option]].to_bytes(4, "little")
    elif option in _INTEGERS and size == 4:
        value = (int(context.options.get(option, _INTEGERS[option])) & U32).to_bytes(4, "little")
    if value is None or not _applies(context, option[0]):
        return fill(memory, buffer, size, b"", -EINVAL)
    return fill(memory, buffer, size, value, 0)


@helper("bpf_sock_ops_cb_flags_set")
def choose_callbacks(run: Invocation, ctx: int, flags: int) -> int:
    context = run.context_at(ctx, SockOps)
    if not is_full(context.socket.storage):
        return -EINVAL
    context.struct["bpf_sock_ops_cb_flags"] = context.options[_CALLBACKS] = flags & _ALL_CALLBACKS
    return s32(flags) & ~_ALL_CALLBACKS


@compiled
def find_header_option(header: Bytes, kind: int, magic: Bytes) -> Bytes:
    """Empty if there is none."""
    at = TCP_HEADER_BYTES
    while at + 1 < len(header) and header[at] != _END:
        option = header[at : at + (1 if header[at] == _NO_OPERATION else max(header[at + 1], 2))]
        if option[0] == kind and option[2 : 2 + len(magic)] == magic:
            return option
        at += len(option)
    return b""


@helper("bpf_load_hdr_opt")
def load_header_option(
    run: Invocation, memory: Memory, ctx: int, buffer: int, size: int, flags: int
) -> int:
    context, wanted = run.context_at(ctx, SockOps), memory.read(buffer, size & U32)
    if len(wanted) < 2 or flags & ~_FROM_SYN or wanted[0] in (_END, _NO_OPERATION):
        return -EINVAL
    kind, length = wanted[:2]
    if length > len(wanted) or length not in ((4, 6) if kind in _EXPERIMENTS else (0,)):
        return -EINVAL
    header = context.output()
    if not header or (context.struct["op"] == _RESERVE_OPTIONS and not flags):
        return -ENOENT if flags else -EPERM
    if not (found := find_header_option(header, kind, wanted[2:length])):
        return -ENOMSG
    memory.write(buffer, found[: len(wanted)])
    return len(found) if len(found) <= len(wanted) else -ENOSPC


@helper("bpf_reserve_hdr_opt")
def reserve_header_option(run: Invocation, ctx: int, size: int, flags: int) -> int:
    struct, size = run.context_at(ctx, SockOps).struct, size & U32
    if struct["op"] != _RESERVE_OPTIONS:
        return -EPERM
    if flags or size < 2:
        return -EINVAL
    if size > struct["option_room"]:
        return -ENOSPC
    struct["option_room"] -= size
    return 0


@helper("bpf_store_hdr_opt")
def store_header_option(
    run: Invocation, memory: Memory, ctx: int, source: int, size: int, flags: int
) -> int:
    context, given = run.context_at(ctx, SockOps), memory.read(source, size & U32)
    if context.struct["op"] != _WRITE_OPTIONS:
        return -EPERM
    if flags or len(given) < 2 or given[1] > len(given) or given[0] in (_END, _NO_OPERATION):
        return -EINVAL
    option, is_experiment = given[: given[1]], given[0] in _EXPERIMENTS
    if len(option) > context.struct["option_room"]:
        return -ENOSPC
    if is_experiment and len(option) < 4:
        return -EINVAL
    header = (context.output() or b"").ljust(TCP_HEADER_BYTES, b"\0")
    if find_header_option(header, given[0], option[2:4] if is_experiment else b""):
        return -EEXIST
    context.struct["option_room"] -= len(option)
    context.show_header(header + option)
    return 0
