"""The tier that compiles to native code."""
