"""`emu exec`: a command runs natively, and this kernel answers its bpf() calls."""
