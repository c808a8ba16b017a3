"""The database, the blob store and backups."""
