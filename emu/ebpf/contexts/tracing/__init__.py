"""The contexts of tracing programs."""
