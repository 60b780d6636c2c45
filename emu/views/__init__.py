"""Static views of an image."""
