"""What can be told of decoded code without running it."""
