"""The kernel: it holds the parts together, loads programs and runs them."""
