"""What each program type is handed in r1."""
