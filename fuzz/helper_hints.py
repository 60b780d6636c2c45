"""What helpers expect, so that random calls get past their first checks.

Each table goes from words in a helper's name, of which the first that fits counts.
"""

from emu.ebpf.runtime.invocation import DEFAULT_FRAME

TYPES = {
    "xdp": "xdp",
    "sysctl": "cgroup_sysctl",
    "msg_": "sk_msg",
    "sk_redirect": "sk_skb",
    "reuseport": "sk_reuseport",
    "hdr_opt sock_ops sock_map sock_hash": "sock_ops",
    "sockopt bind": "sock_ops cgroup_sock_addr cgroup_sockopt",
    "lwt": "lwt",
    "seq_": "iter",
    "perf_prog branch": "perf_event",
    "func_": "kprobe fentry fexit",
    "sys_ btf_find kallsyms": "syscall",
    "ima_ bprm": "lsm",
    "skb csum redirect hash mtu fib syncookie sk_ skc_ sock route": "tc tc tc xdp cgroup_skb",
}
MAPS = {
    "user_ringbuf": "user_ringbuf",
    "ringbuf": "ringbuf",
    "_output perf_event": "perf_event_array",
    "tail_call": "prog_array",
    "stackid": "stack_trace",
    "under_cgroup": "cgroup_array",
    "local_storage": "cgroup_storage percpu_cgroup_storage",
    "storage": "sk_storage task_storage inode_storage cgrp_storage",
    "bpf_redirect_map": "devmap cpumap xskmap devmap_hash",
    "redirect sock_": "sockmap sockhash",
    "reuseport": "reuseport_sockarray sockmap",
    "_push_ _peek_": "queue stack bloom_filter",
    "_pop_": "queue stack",
    "timer": "array",
    "lookup_elem": "array array array hash lru_hash lpm_trie array_of_maps hash_of_maps devmap",
    "_elem": "hash array percpu_hash percpu_array lru_hash lru_percpu_hash lpm_trie",
}
# The helpers that make what another one takes.
MAKERS = {
    "submit_dynptr discard_dynptr": "ringbuf_reserve_dynptr",
    "dynptr": "dynptr_from_mem dynptr_from_mem ringbuf_reserve_dynptr dynptr_from_skb",
    "ringbuf": "ringbuf_reserve",
    "iter_num": "iter_num_new",
    "task vma": "get_current_task_btf",
    "sk_ skc_ _sock syncookie": "sk_lookup_tcp skc_lookup_tcp sk_lookup_udp",
    "_pop_ _peek_": "map_push_elem",
    "delete for_each": "map_update_elem",
    "": "map_lookup_elem",
}

# By the names of a model's parameters.
CONTEXTS = {"_", "ctx", "xdp", "skb", "regs", "seq"}
RESULTS = {"address", "record", "field", "socket", "owner", "pointer", "task", "file", "inode"}
TEXTS = {"template", "text", "one", "other", "two", "part", "letters", "path"}
# Offsets into the buffer.
ZEROS, SCRATCH, OBJECT, IP, TCP, RANDOM, BUFFER_BYTES = 0, 128, 256, 320, 340, 384, 512
POINTERS = {
    **dict.fromkeys(("key", "key_address", "hop", "options", "mtu"), ZEROS),
    **dict.fromkeys(("buffer", "result", "target"), SCRATCH),
    **dict.fromkeys(("into", "to", "iterator", "address"), OBJECT),
    **dict.fromkeys(("value", "data", "source", "initial", "old", "new", "args"), RANDOM),
    "ip": IP,
    "tuple_": IP + 12,
    "tcp": TCP,
}
BUFFER_START = (bytes(IP) + DEFAULT_FRAME[14:]).ljust(RANDOM, b"\0")
CONSTANT_TEXTS = (b"%d %s", b"%llx %pI4 %c", b"%-08lu%%", b"%pi6 %pK %", b" -0x1f", b"123", b"")
NUMBERS = (
    *(0, 0, 0, 0, 1, 1, 2, 3, 4, 4, 4, 6, 8, 8, 12, 14, 16, 16, 20, 20, 24, 28, 32, 36, 40, 44),
    *(64, 128, -4, -14, 0x0008, 0xDD86, 0x0081),
)


def suited(table, helper):
    fitting = (to for words, to in table.items() if any(w in helper for w in words.split(" ")))
    return next(fitting, "").split()
