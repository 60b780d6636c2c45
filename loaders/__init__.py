"""Bytes to plain, immutable descriptions."""
