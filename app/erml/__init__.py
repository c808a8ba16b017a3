"""Entropy-randomized machine learning (Popkov, 2017)."""
