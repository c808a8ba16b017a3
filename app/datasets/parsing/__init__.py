"""Parsing and validation of an uploaded dataset."""
