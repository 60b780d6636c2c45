"""What Linux's test run takes and gives for each program type."""

from typing import Any

from emu.ebpf.contexts.structs import StructContext
from emu.ebpf.contexts.xdp import MAX_METADATA, Xdp
from emu.ebpf.runtime.errno import E2BIG, EAFNOSUPPORT, EINVAL, ENOTSUPP
from emu.ebpf.runtime.invocation import ProgramContext
from emu.ebpf.syscall.client import Refusal, no_model, require

_SKB_RETURNED = "mark priority ingress_ifindex ifindex cb tstamp wire_len gso_segs hwtstamp"
_SKB_TAKEN = f"{_SKB_RETURNED} gso_size"
_LOOKUP_TAKEN = "family protocol remote_ip4 remote_ip6 remote_port local_ip4 local_ip6 local_port"
_SKB_TYPES = ("tc", "socket_filter", "cgroup_skb", "lwt")
_ETHERNET, _MOST_FRAME, _MOST_ARGUMENTS = 14, 0x10000, 12
_LEAST_HEADERS = {b"\x08\x00": 20, b"\x86\xdd": 40}
_FAMILIES = b"\2\0\0\0", b"\n\0\0\0"
Given = tuple[dict[str, Any], bytes | None]  # a run step's `ctx` and `mem`


def check_runs(name: str) -> None:
    if name in ("fentry", "fexit", "tp_btf", "struct_ops"):  # Linux calls functions of its own
        raise no_model(f"the test run of a {name} program")
    others = "xdp", "sk_lookup", "netfilter", "flow_dissector", "raw_tracepoint", "syscall"
    require(name in (*_SKB_TYPES, *others), ENOTSUPP)


def context_in(context: ProgramContext, given: Any, frame: bytes, raw: bytes) -> Given:
    name = context.type.name
    if name in ("raw_tracepoint", "syscall"):
        require(not (frame or given.data_out or given.context_out or given.repeat))
        require(name == "syscall" or len(raw) <= 8 * _MOST_ARGUMENTS)
        return {}, raw
    if raw and name in ("netfilter", "flow_dissector"):
        raise no_model(f"a context in the test run of a {name} program")
    assert isinstance(context, StructContext)
    if name == "sk_lookup":
        require(not (frame or given.data_out))
        fields = _fields(context, raw, _LOOKUP_TAKEN)
        require(fields.get("family") in _FAMILIES, EAFNOSUPPORT if raw else EINVAL)
        layout = context.struct.layout
        return {name: bytes(layout[name].size) for name in _LOOKUP_TAKEN.split()} | fields, None
    require(len(frame) >= _ETHERNET)
    if name == "xdp":
        return _xdp_in(context, frame, raw), None
    fields = _fields(context, raw, _SKB_TAKEN) if raw else {}
    if name in _SKB_TYPES:
        require(len(frame) >= _ETHERNET + _LEAST_HEADERS.get(frame[12:14], 0))
    if raw:
        length = len(frame) - _ETHERNET * (name != "tc")
        wire = int.from_bytes(fields.get("wire_len", b""), "little")
        require(not wire or length <= wire <= _MOST_FRAME)
        fields["wire_len"] = wire or length
    return fields, None


def context_out(context: ProgramContext, raw: bytes) -> bytes:
    if not isinstance(context, StructContext):
        return b""
    struct, size = context.struct, len(context.struct.storage)
    out = bytearray(raw[:size].ljust(size, b"\0"))
    if not raw:
        return bytes(out)
    if isinstance(context, Xdp):
        struct.layout["data"].write(out, context.metadata)
        struct.layout["data_end"].write(out, context.packet.size)
    elif context.type.name in _SKB_TYPES:
        for name in _SKB_RETURNED.split():
            out[struct.layout[name].span] = struct.view(name)
    return bytes(out)


def _xdp_in(context: StructContext, frame: bytes, raw: bytes) -> dict[str, Any]:
    if not raw:
        return {}
    fields = _fields(context, raw, "data data_end ingress_ifindex rx_queue_index")
    start, end = (int.from_bytes(fields.pop(name, b""), "little") for name in ("data", "data_end"))
    require(end == len(frame) and start <= min(MAX_METADATA, end - _ETHERNET) and not start % 4)
    require("ingress_ifindex" in fields or "rx_queue_index" not in fields)
    return {**fields, "data_meta": start}


def _fields(context: StructContext, raw: bytes, allowed: str) -> dict[str, Any]:
    """Those that are not zero."""
    layout = context.struct.layout
    if any(raw[layout.size :]):
        raise Refusal(E2BIG)
    rest, fields = bytearray(raw.ljust(layout.size, b"\0")), {}
    for field in (layout[name] for name in allowed.split()):
        if any(rest[field.span]):
            fields[field.name], rest[field.span] = bytes(rest[field.span]), bytes(field.size)
    require(not any(rest))
    return fields
