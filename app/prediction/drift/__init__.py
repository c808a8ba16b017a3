"""Input drift: how the records sent to a model version differ from its training data."""
