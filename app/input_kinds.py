"""Registers the feature extractor of each input kind that arrives as files."""

from dataclasses import replace

from app.age import dataset_rules as mesh_rules
from app.age import geometry
from app.core.extractor import Extractors
from app.matching import dataset_rules as scan_pair_rules
from app.matching import vision

EXTRACTORS: Extractors = {
    "scan_pair": replace(vision.EXTRACTOR, dataset_rules=scan_pair_rules.DATASET_RULES),
    "mesh": replace(geometry.EXTRACTOR, dataset_rules=mesh_rules.DATASET_RULES),
}
