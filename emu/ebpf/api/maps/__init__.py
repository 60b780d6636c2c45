"""`session.maps`, and the files of `--maps` and `--maps-out`."""
