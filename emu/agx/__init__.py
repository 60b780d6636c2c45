"""The Apple GPU guest."""
