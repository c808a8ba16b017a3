"""Cross-validation, metrics, conformal intervals and significance tests."""
