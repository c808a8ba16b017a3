"""Generated pages and bones."""
