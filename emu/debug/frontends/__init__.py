"""The terminal, editors and gdb. Each only translates for the cursor."""
