"""The columns of a `scan_pair` dataset."""

from app.core.extractor import DatasetRules

DATASET_RULES = DatasetRules(file_columns=("mobile", "standard"), has_boolean_target=True)
