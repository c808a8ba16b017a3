"""Conversion of records to scaled feature matrices."""
