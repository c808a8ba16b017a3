"""The range of each property of a symphyseal face. `benchmarks.bones_limits` fits it to real bones."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter

from app.age.geometry.anatomy import FaceShape

LIMITS_PATH = Path(__file__).with_suffix(".json")
MAX_MISMATCH = 4.0
_WHOLE_FACE_PROPERTIES = ("length", "elongation", "arch", "open_arch", "flatness", "lower_end")


class PropertyLimits(NamedTuple):
    low: float
    high: float
    # A value this far outside the range adds 1 to the mismatch.
    tolerance: float


type FaceLimits = Mapping[str, PropertyLimits]


@cache
def load_face_limits() -> FaceLimits:
    return TypeAdapter(dict[str, PropertyLimits]).validate_json(LIMITS_PATH.read_bytes())


def compute_mismatch(shape: FaceShape, limits: FaceLimits, *, is_partial: bool = False) -> float:
    """Return the sum of the squared excesses over `limits`, which is 0 for a typical symphyseal face.

    With `is_partial`, the properties that need the whole length of the face are ignored.
    """
    return sum(
        (weight * max(limits[name].low - value, value - limits[name].high, 0) / limits[name].tolerance) ** 2
        for name, (value, weight) in shape.compute_properties().items()
        if not (is_partial and name in _WHOLE_FACE_PROPERTIES)
    )
