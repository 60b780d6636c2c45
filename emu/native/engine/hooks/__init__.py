"""What unicorn calls as it runs, as compiled code."""
