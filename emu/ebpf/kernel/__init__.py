"""The kernel that programs look into: its tasks, memory, types and symbols."""
