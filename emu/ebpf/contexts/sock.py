"""The socket behind a context: `struct bpf_sock`, `struct bpf_tcp_sock` and its options."""

from emu.ebpf.contexts.flows import AF_INET, TCP
from emu.ebpf.contexts.structs import GuestStruct, Shape, StructContext
from emu.ebpf.runtime.fields import Layout
from emu.ebpf.runtime.invocation import Entry, Invocation
from emu.ebpf.runtime.memory import Bytes, Memory

ESTABLISHED, TIME_WAIT, CLOSE, LISTEN, NEW_SYN_RECV = 1, 6, 7, 10, 12
STREAM, DATAGRAM = 1, 2

SOCKET_FIELDS = (
    "u32 bound_dev_if family type protocol mark priority; ip4 src_ip4; ip6 src_ip6; u32 src_port;"
    "be16 dst_port; ip4 dst_ip4; ip6 dst_ip6; u32 state; s32 rx_queue_mapping;"
    "u64 cookie netns_cookie cgroup_id; u32 uid classid"
)
SOCKET = Shape(Layout.parse("bpf_sock", SOCKET_FIELDS), 80)

TCP_COUNTERS = (
    "rtt_min snd_ssthresh rcv_nxt snd_nxt snd_una mss_cache ecn_flags rate_delivered "
    "rate_interval_us packets_out retrans_out total_retrans segs_in data_segs_in segs_out "
    "data_segs_out lost_out sacked_out"
)
TCP_SOCKET = Shape(
    Layout.parse(
        "bpf_tcp_sock",
        f"u32 snd_cwnd srtt_us {TCP_COUNTERS}; u64 bytes_received bytes_acked;"
        "u32 dsack_dups delivered delivered_ce icsk_retransmits",
    ),
    112,
)

# What the kernel's test run makes up for a packet.
BARE_SOCKET = {
    "sk.state": CLOSE,
    "sk.rx_queue_mapping": -1,
    "sk.cookie": 1,
    "sk.netns_cookie": 1,
    "sk.cgroup_id": 1,
}
NEW_SOCKET = BARE_SOCKET | {
    "sk.family": AF_INET,
    "sk.type": STREAM,
    "sk.protocol": TCP,
    "tcp.snd_cwnd": 10,
    "tcp.snd_ssthresh": 0x7FFFFFFF,
    "tcp.mss_cache": 536,
}
# The server's end of the default frame's connection.
CONNECTED_SOCKET = NEW_SOCKET | {
    "sk.state": ESTABLISHED,
    "sk.src_ip4": "192.0.2.1",
    "sk.src_port": 80,
    "sk.dst_ip4": "198.51.100.1",
    "sk.dst_port": 49152,
}
CONNECTION_TEXT = "a TCP connection from 198.51.100.1:49152 to 192.0.2.1:80"
REQUEST = b"GET / HTTP/1.1\r\nHost: example.com\r\n\r\n"
REQUEST_TEXT = f"an HTTP request on {CONNECTION_TEXT}"

# Several contexts show the socket's two ends, declared like this.
ENDS = (
    "u32 family; ip4 remote_ip4 local_ip4; ip6 remote_ip6 local_ip6;"
    "be32 remote_port; u32 local_port"
)
END_MIRRORS = {"family": "sk.family"} | {
    f"{end}_{part}": f"sk.{side}_{part}"
    for end, side in (("local", "src"), ("remote", "dst"))
    for part in ("ip4", "ip6", "port")
}


class SocketContext(StructContext):
    """A context with a socket. `options` holds what the program set, by level and name."""

    socket: GuestStruct
    tcp: GuestStruct

    def __init__(self, memory: Memory, run: Invocation, entry: Entry) -> None:
        super().__init__(memory, run, entry)
        is_socket = self.shape.layout.name == SOCKET.layout.name
        self.socket = self.struct if is_socket else self.attach("sk", SOCKET)
        self.tcp = self.attach("tcp", TCP_SOCKET)
        self.options: dict[tuple[int, int], int | str] = {}

    def load(self, frame: Bytes) -> None:
        super().load(frame)
        self.options.clear()
