"""The TCP header options that sock_ops programs read and write."""

from emu.ebpf.contexts.sockets import TCP_HEADER_BYTES, SockOps
from emu.ebpf.helpers.registry import helper
from emu.ebpf.isa.integers import U32
from emu.ebpf.runtime.errno import EEXIST, EINVAL, ENOENT, ENOMSG, ENOSPC, EPERM
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import Bytes, Memory
from emu.jit import compiled

_RESERVE_OPTIONS, _WRITE_OPTIONS = 14, 15  # values of `op`
_END, _NO_OPERATION, _EXPERIMENTS = 0, 1, (253, 254)
_FROM_SYN = 1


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
