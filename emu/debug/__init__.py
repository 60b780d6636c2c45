"""Debugging a trace, forwards and backwards."""
