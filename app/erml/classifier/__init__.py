"""Entropy-randomized classifiers."""
