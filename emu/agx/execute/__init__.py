"""Running shaders."""
