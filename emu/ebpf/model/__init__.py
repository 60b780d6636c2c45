"""What tracing programs look into: tasks, kernel memory, types and symbols."""
