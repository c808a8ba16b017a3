"""Stored matches, the review queue, and matching as a job."""
