"""The tier that starts at once."""
