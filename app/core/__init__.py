"""Errors, settings, logging, records and the process pool."""
