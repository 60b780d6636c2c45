"""Models of Linux's helpers and kfuncs."""
