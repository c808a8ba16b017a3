"""Samplewise: a REST service that learns from distributions."""
