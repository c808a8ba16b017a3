"""Bytes to pages, triangles and tables, within limits."""
