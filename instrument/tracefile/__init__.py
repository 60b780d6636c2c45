"""The trace format."""
