"""Middleware, upload parsing, error responses and health routes."""
