"""BTF: types, and values by type."""
