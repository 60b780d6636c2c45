"""Models of Linux's system calls."""
