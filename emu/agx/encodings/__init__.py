"""Bytes to decoded instructions and back, and their text."""
