"""The real pairs of `scan-pairs` and `folded-pairs`, and which form types serve which purpose."""

import csv
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

# The networks learn from the first, the built-in model and its thresholds from the second, and nothing from
# the third.
TRAINING_GROUPS = ("phone-scan:01", "phone-scan:03", "phone-scan:08", "inv3d-real:Invoice_47")
CALIBRATION_GROUPS = ("phone-scan:05", "inv3d-real:mixed")
TEST_GROUPS = ("phone-scan:07", "inv3d-real:Invoice_24")


@dataclass(frozen=True)
class LabeledPair:
    mobile: Path
    standard: Path
    is_true: bool
    group: str
    case: str


def read_pairs(table: Path) -> list[LabeledPair]:
    with table.open(newline="") as file:
        return [
            LabeledPair(
                table.parent / row["mobile"],
                table.parent / row["standard"],
                row["target"] == "1",
                row["group"],
                row["case"],
            )
            for row in csv.DictReader(file)
        ]


def list_reference_pairs(reference_data: Path, groups: Collection[str]) -> list[LabeledPair]:
    tables = (reference_data / "scan-pairs/labels.csv", reference_data / "folded-pairs/pairs.csv")
    return [pair for table in tables for pair in read_pairs(table) if pair.group in groups]
