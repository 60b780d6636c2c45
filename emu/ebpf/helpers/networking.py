"""Helpers for packets and sockets. Importing a module declares its models."""

from emu.ebpf.helpers import (  # noqa: F401
    net_cgroup,
    net_checksums,
    net_messages,
    net_options,
    net_redirects,
    net_resizing,
    net_routes,
    net_skb,
    net_sockets,
    net_syncookies,
    net_tunnels,
)
