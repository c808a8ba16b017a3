"""Document collections, and the search for the scan of a photo among their pages."""
