"""Computing a grid of threads."""
