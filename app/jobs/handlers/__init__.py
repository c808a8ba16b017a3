"""The handlers of the jobs that learn from a dataset."""
