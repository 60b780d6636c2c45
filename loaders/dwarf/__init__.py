"""What debug and unwind records say of a program."""
