"""Helpers of the maps that are more than keys and values."""
