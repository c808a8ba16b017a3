"""The convex dual solver for entropy-optimal densities."""
