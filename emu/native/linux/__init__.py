"""The operating system that a program sees."""
