"""Metal archives."""
