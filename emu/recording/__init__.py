"""Saving a session as a trace."""
