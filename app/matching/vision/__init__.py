"""Compares a phone photo with an office scan. docs/methods/matching.md describes the stages."""

from collections.abc import Mapping
from pathlib import Path

from pydantic import JsonValue

from app.core.extractor import FeatureExtractor, Measurement
from app.core.records import LearningRules
from app.matching.vision.documents import DocumentComparison, ScanPairSettings, compare_documents


def _measure_files(
    files: Mapping[str, Path], _options: Mapping[str, str], settings: Mapping[str, JsonValue]
) -> Measurement:
    return build_measurement(
        compare_documents([files["mobile"]], [files["standard"]], ScanPairSettings.model_validate(settings))
    )


def build_measurement(result: DocumentComparison) -> Measurement:
    comparisons = [pair.comparison for pair in result.pairs]
    flaws = sorted({flaw for comparison in comparisons for flaw in comparison.flaws})
    facts: dict[str, JsonValue] = {
        "pages": len(comparisons),
        "differences": sum(len(comparison.differences) for comparison in comparisons),
        # The match threshold is fitted on the wrong pairs that are clean.
        "clean": all(comparison.is_clean for comparison in comparisons)
        and not (result.unpaired_mobile_pages or result.unpaired_standard_pages),
        # The no-match threshold is fitted on the true pairs that have conclusive evidence against them.
        "conclusive": all(comparison.is_conclusive for comparison in comparisons),
        "flaws": ", ".join(flaws) or "none",
    }
    return Measurement(result.record, facts)


# A sum measures only the amount of text. Unrelated pairs that fail to align have equal measurements.
LEARNING_RULES = LearningRules(
    exclude_features=("*.sum",), positive_class_meaning="the same sheet", identity_column="mobile"
)
EXTRACTOR = FeatureExtractor(
    version=3, settings=ScanPairSettings, measure=_measure_files, rules=LEARNING_RULES
)
