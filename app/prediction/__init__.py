"""Model resolution, inference in the process pool, and auditing of predictions."""
