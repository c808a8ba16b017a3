"""Signed notifications of events, sent with retries."""
