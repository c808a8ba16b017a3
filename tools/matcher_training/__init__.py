"""Training of the matcher networks and of the built-in model."""
