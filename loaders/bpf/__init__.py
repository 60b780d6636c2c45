"""eBPF objects, read into plain descriptions."""
