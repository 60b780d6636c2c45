"""The eBPF guest."""
