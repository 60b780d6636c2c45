"""What a session of an eBPF program adds to those of every guest."""

from emu.instrument.guest import Machine


class BpfSurface:
    machine: Machine
