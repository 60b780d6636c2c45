"""The helpers and contexts that there are. A run imports only as far as it needs."""

from importlib import import_module

from emu.ebpf.helpers.registry import MODELS, Model
from emu.ebpf.runtime.invocation import ProgramContext
from emu.ebpf.runtime.program_types import ProgramType

# The modules that declare helpers, the commonest first.
_HELPERS = (
    "basics maps net.xdp trace.text outputs containers iterators timers net.dynptrs net.skb "
    "net.redirects net.resizing net.sockets trace.tasks trace.memory net.storage net.cgroup "
    "net.messages net.options net.syncookies "
    "net.header_options net.tunnels trace.strings trace.hooks trace.btf "
    "objects bits cpumasks arenas"
)


def find_model(name: str) -> Model | None:
    for module in _HELPERS.split():
        if name in MODELS:
            break
        import_module(f"emu.ebpf.helpers.{module}")
    return MODELS.get(name)


def all_models() -> dict[str, Model]:
    find_model("")
    return dict(MODELS)


def context_class(of: ProgramType) -> type[ProgramContext]:
    if of.is_tracing:
        from emu.ebpf.contexts.tracing import calls, records

        return (calls.CONTEXTS | records.CONTEXTS)[of.name]
    from emu.ebpf.contexts import raw, xdp

    if of.name in ("raw", "xdp"):
        return xdp.Xdp if of.name == "xdp" else raw.Raw
    from emu.ebpf.contexts import skb

    if of.name in skb.CONTEXTS:
        return skb.CONTEXTS[of.name]
    if of.name == "netfilter":
        from emu.ebpf.contexts.netfilter import Netfilter

        return Netfilter
    from emu.ebpf.contexts import cgroup, dissector, sockets

    if of.name == "flow_dissector":
        return dissector.FlowDissector
    return (cgroup.CONTEXTS | sockets.CONTEXTS)[of.name]
