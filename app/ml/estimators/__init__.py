"""Fitting of estimators, and their inference from plain arrays."""
