"""Program types, and how an object tells which one a program has."""

from typing import NamedTuple

from emu.errors import UsageError, unknown_name


class ProgramType(NamedTuple):
    name: str
    context: str  # `module.Class` in the package `contexts`
    sections: str = ""  # section names, up to the first slash; a final * matches any ending
    structs: str = ""  # types of the first parameter that imply it


TYPES = {
    row.name: row
    for row in (
        ProgramType("raw", "raw.Raw"),
        ProgramType("xdp", "xdp.Xdp", "xdp*", "xdp_md"),
        ProgramType("tc", "skb.Tc", "tc tcx netkit classifier* action*", "__sk_buff"),
        ProgramType("socket_filter", "skb.SocketFilter", "socket*"),
        ProgramType("cgroup_skb", "skb.CgroupSkb", "cgroup_skb cgroup/skb"),
        ProgramType("lwt", "skb.Lwt", "lwt_*"),
        ProgramType("sk_skb", "skb.SkSkb", "sk_skb"),
        ProgramType("flow_dissector", "skb.FlowDissector", "flow_dissector"),
        ProgramType(
            "cgroup_sock_addr",
            "sockets.SockAddr",
            "cgroup/bind* cgroup/connect* cgroup/sendmsg* cgroup/recvmsg* cgroup/getpeername* "
            "cgroup/getsockname*",
            "bpf_sock_addr",
        ),
        ProgramType("cgroup_sock", "sockets.Sock", "cgroup/sock* cgroup/post_bind*", "bpf_sock"),
        ProgramType(
            "cgroup_sockopt",
            "sockets.Sockopt",
            "cgroup/getsockopt cgroup/setsockopt",
            "bpf_sockopt",
        ),
        ProgramType("cgroup_device", "cgroup.Device", "cgroup/dev", "bpf_cgroup_dev_ctx"),
        ProgramType("cgroup_sysctl", "cgroup.Sysctl", "cgroup/sysctl", "bpf_sysctl"),
        ProgramType("sock_ops", "sockets.SockOps", "sockops", "bpf_sock_ops"),
        ProgramType("sk_msg", "sockets.SkMsg", "sk_msg*", "sk_msg_md"),
        ProgramType("sk_lookup", "sockets.SkLookup", "sk_lookup", "bpf_sk_lookup"),
        ProgramType("sk_reuseport", "sockets.SkReuseport", "sk_reuseport", "sk_reuseport_md"),
        ProgramType(
            "kprobe",
            "tracing.Kprobe",
            "kprobe* kretprobe* uprobe* uretprobe* ksyscall kretsyscall usdt*",
            "pt_regs user_pt_regs",
        ),
        ProgramType("tracepoint", "tracing.Tracepoint", "tracepoint tp", "trace_event_raw_*"),
        ProgramType(
            "raw_tracepoint",
            "tracing.RawTracepoint",
            "raw_tracepoint* raw_tp*",
            "bpf_raw_tracepoint_args",
        ),
        ProgramType("tp_btf", "tracing.BtfArguments", "tp_btf"),
        ProgramType("fentry", "tracing.BtfArguments", "fentry*"),
        ProgramType("fexit", "tracing.BtfArguments", "fexit* fmod_ret*"),
        ProgramType("lsm", "tracing.BtfArguments", "lsm*"),
        ProgramType("struct_ops", "tracing.BtfArguments", "struct_ops*"),
        ProgramType("iter", "tracing.Iterator", "iter*", "bpf_iter__*"),
        ProgramType("perf_event", "tracing.PerfEvent", "perf_event*", "bpf_perf_event_data"),
        ProgramType("syscall", "tracing.Syscall", "syscall"),
    )
}
_XDP_ACTIONS = ("ABORTED", "DROP", "PASS", "TX", "REDIRECT")
_TC_ACTIONS = ("OK", "RECLASSIFY", "SHOT", "PIPE", "STOLEN", "QUEUED", "REPEAT", "REDIRECT", "TRAP")
RETURN_NAMES = {
    "xdp": {value: f"XDP_{name}" for value, name in enumerate(_XDP_ACTIONS)},
    "tc": {0xFFFFFFFF: "TC_ACT_UNSPEC"}
    | {v: f"TC_ACT_{name}" for v, name in enumerate(_TC_ACTIONS)},
    **{name: {0: "SK_DROP", 1: "SK_PASS"} for name in ("sk_msg", "sk_lookup", "sk_reuseport")},
}
_ALIASES = {
    "sched_cls": "tc",
    "sched_act": "tc",
    "socketfilter": "socket_filter",
    "sock_addr": "cgroup_sock_addr",
    "tracing": "fentry",
    "mem": "raw",
}


def type_named(name: str) -> ProgramType:
    """By emu's name, the kernel's, or a section's."""
    folded = name.lower().replace("-", "_").removeprefix("bpf_prog_type_")
    found = TYPES.get(_ALIASES.get(folded, folded)) or type_of_section(folded)
    if found is None:
        raise UsageError(unknown_name("program type", name, TYPES))
    return found


def type_of_section(section: str) -> ProgramType | None:
    parts = section.removeprefix("?").split("/")
    spellings = (parts[0], "/".join(parts[:2]))
    return next(
        (t for t in TYPES.values() if any(_matches(s, t.sections) for s in spellings)), None
    )


def type_of_parameter(struct: str) -> ProgramType | None:
    return next((row for row in TYPES.values() if _matches(struct, row.structs)), None)


def _matches(name: str, patterns: str) -> bool:
    return any(
        name.startswith(pattern[:-1]) if pattern.endswith("*") else name == pattern
        for pattern in patterns.split()
    )
