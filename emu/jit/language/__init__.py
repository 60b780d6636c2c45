"""What compiled functions are written in. It all works as plain Python."""
