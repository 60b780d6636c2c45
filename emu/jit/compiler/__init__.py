"""Typed Python to LLVM assembly. It is imported only when the cache lacks the code."""
