"""The tool API, and the protocol that a guest implements. Nothing here knows an ISA."""
