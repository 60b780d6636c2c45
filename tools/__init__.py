"""The bundled tools. They use the public API alone."""
