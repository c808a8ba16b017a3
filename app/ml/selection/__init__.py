"""The learners and their hyperparameter search."""
