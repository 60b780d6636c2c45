"""Analyses of what ran. A tool makes them in `__init__`, and reads them in `finish`."""
