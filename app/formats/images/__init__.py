"""Decoding of images and PDFs to pages."""
