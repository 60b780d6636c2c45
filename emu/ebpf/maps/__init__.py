"""Models of Linux's map types."""
