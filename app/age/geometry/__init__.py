"""Feature extraction from a surface scan: samples that describe its shape and relief."""

from collections.abc import Mapping
from pathlib import Path

from pydantic import JsonValue

from app.age.dataset_rules import MAX_AGE_YEARS
from app.age.geometry.bone import load_bone
from app.age.geometry.settings import MeshSettings
from app.core.extractor import FeatureExtractor, Measurement
from app.core.records import LearningRules
from app.formats.meshes.options import ScanOptions

# An age must not depend on the pose or file format. Integer targets up to 10 can be phase numbers.
LEARNING_RULES = LearningRules(smooth=True, target_max=float(MAX_AGE_YEARS), max_class_code=10)


def _measure_mesh(
    files: Mapping[str, Path], options: Mapping[str, str], settings: Mapping[str, JsonValue]
) -> Measurement:
    return load_bone(files["mesh"], ScanOptions.parse(options), MeshSettings.from_stored(settings)).measure()


EXTRACTOR = FeatureExtractor(version=1, settings=MeshSettings, measure=_measure_mesh, rules=LEARNING_RULES)
