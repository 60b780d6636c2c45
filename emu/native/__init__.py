"""The Linux process guest."""
