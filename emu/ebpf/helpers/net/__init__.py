"""Helpers for packets and sockets."""
