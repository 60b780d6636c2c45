"""The one way to make native code."""
