"""Fixtures and coverage for testing eBPF objects from pytest."""
