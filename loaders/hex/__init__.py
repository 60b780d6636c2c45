"""Bytes that were typed or dumped as hex."""
