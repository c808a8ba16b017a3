"""API keys, scopes and access control."""
