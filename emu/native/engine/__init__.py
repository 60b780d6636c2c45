"""Running machine code with exact counts and with probes. It knows no operating system."""
