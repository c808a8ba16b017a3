"""Conversion of samples to fixed-length feature vectors."""
