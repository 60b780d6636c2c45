"""The parts of a running program that all else is built on."""
