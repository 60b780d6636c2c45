"""Program types, and how an object tells which one a program has."""

from typing import NamedTuple

from emu.errors import UsageError, unknown_name

_BTF_HOOKS = ("tp_btf", "fentry", "fexit", "lsm", "struct_ops", "iter")


class ProgramType(NamedTuple):
    name: str
    sections: str = ""  # section names, up to the first slash; a final * matches any ending
    structs: str = ""  # types of the first parameter that imply it

    @property
    def has_typed_pointers(self) -> bool:
        """Whether a program may load straight through the kernel pointers in its context."""
        return self.name in (*_BTF_HOOKS, "netfilter")

    @property
    def is_tracing(self) -> bool:
        others = ("kprobe", "tracepoint", "raw_tracepoint", "perf_event", "syscall")
        return self.name in (*_BTF_HOOKS, *others)


TYPES = {
    row.name: row
    for row in (
        ProgramType("raw"),
        ProgramType("xdp", "xdp*", "xdp_md"),
        ProgramType("tc", "tc tcx netkit classifier* action*", "__sk_buff"),
        ProgramType("socket_filter", "socket*", "__sk_buff"),
        ProgramType("cgroup_skb", "cgroup_skb cgroup/skb", "__sk_buff"),
        ProgramType("lwt", "lwt_*", "__sk_buff"),
        ProgramType("sk_skb", "sk_skb", "__sk_buff"),
        ProgramType("flow_dissector", "flow_dissector", "__sk_buff"),
        ProgramType("netfilter", "netfilter", "bpf_nf_ctx"),
        ProgramType(
            "cgroup_sock_addr",
            "cgroup/bind* cgroup/connect* cgroup/sendmsg* cgroup/recvmsg* cgroup/getpeername* "
            "cgroup/getsockname*",
            "bpf_sock_addr",
        ),
        ProgramType("cgroup_sock", "cgroup/sock* cgroup/post_bind*", "bpf_sock"),
        ProgramType("cgroup_sockopt", "cgroup/getsockopt cgroup/setsockopt", "bpf_sockopt"),
        ProgramType("cgroup_device", "cgroup/dev", "bpf_cgroup_dev_ctx"),
        ProgramType("cgroup_sysctl", "cgroup/sysctl", "bpf_sysctl"),
        ProgramType("sock_ops", "sockops", "bpf_sock_ops"),
        ProgramType("sk_msg", "sk_msg*", "sk_msg_md"),
        ProgramType("sk_lookup", "sk_lookup", "bpf_sk_lookup"),
        ProgramType("sk_reuseport", "sk_reuseport", "sk_reuseport_md"),
        ProgramType(
            "kprobe",
            "kprobe* kretprobe* uprobe* uretprobe* ksyscall kretsyscall usdt*",
            "pt_regs user_pt_regs",
        ),
        ProgramType("tracepoint", "tracepoint tracepoint.s tp tp.s", "trace_event_raw_*"),
        ProgramType("raw_tracepoint", "raw_tracepoint* raw_tp*", "bpf_raw_tracepoint_args"),
        ProgramType("tp_btf", "tp_btf*"),
        ProgramType("fentry", "fentry*"),
        ProgramType("fexit", "fexit* fmod_ret*"),
        ProgramType("lsm", "lsm*"),
        ProgramType("struct_ops", "struct_ops*"),
        ProgramType("iter", "iter*", "bpf_iter__*"),
        ProgramType("perf_event", "perf_event*", "bpf_perf_event_data"),
        ProgramType("syscall", "syscall"),
    )
}
_XDP_ACTIONS = ("ABORTED", "DROP", "PASS", "TX", "REDIRECT")
_TC_ACTIONS = ("OK", "RECLASSIFY", "SHOT", "PIPE", "STOLEN", "QUEUED", "REPEAT", "REDIRECT", "TRAP")
RETURN_NAMES = {
    "xdp": {value: f"XDP_{name}" for value, name in enumerate(_XDP_ACTIONS)},
    "netfilter": {0: "NF_DROP", 1: "NF_ACCEPT"},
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
