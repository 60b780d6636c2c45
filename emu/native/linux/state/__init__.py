"""The parts of what a kernel keeps for processes and threads."""
