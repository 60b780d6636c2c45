"""Running a saved session again."""
