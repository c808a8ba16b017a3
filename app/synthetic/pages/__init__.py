"""Generated documents, with simulated phone photos and office scans of them."""
