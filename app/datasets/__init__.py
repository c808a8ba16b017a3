"""Versioned, labeled datasets."""
