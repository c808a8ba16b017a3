"""Background jobs on DBOS."""
