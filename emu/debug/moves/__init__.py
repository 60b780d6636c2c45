"""Getting to a place in a saved run."""
