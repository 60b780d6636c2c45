"""`emu report`: one HTML file about a saved run."""
