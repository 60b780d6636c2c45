"""From LLVM assembly to machine code in memory and on disk."""
