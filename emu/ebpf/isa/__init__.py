"""The instruction set: its table, decoding, text, and code as an image."""
