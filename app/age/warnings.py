"""Reasons to doubt an estimate, worded for an anthropologist."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from pydantic import JsonValue

from app.age.geometry.bone import Bone
from app.age.geometry.face_limits import MAX_MISMATCH
from app.age.geometry.symphysis import Symphysis
from app.core.extractor import Measurement
from app.ml.model.card import ModelCard, ReferenceData


@dataclass(frozen=True)
class RangeCheck:
    """Checks that a scan's `fact` lies in the reference range, widened by `factor` and `margin`."""

    fact: str
    label: str
    unit: str = ""
    factor: float = 1.0
    margin: float = 0.0


SIZE_CHECKS = (
    RangeCheck("radius_mm", "radius", " mm", factor=1.15),
    RangeCheck("area_mm2", "area", " mm²", factor=1.3),
)
_RESOLUTION = (
    "resolution",
    (RangeCheck("edge_mm", "edges of", " mm", factor=1.5),),
    "Another scanner or export setting can lose or add fine relief.",
)
_SCAN_ASPECTS = (
    ("size", SIZE_CHECKS, "Check the units, and that it shows as much of the bone as they do."),
    (
        "shape",
        (
            RangeCheck("width_ratio", "width to length", margin=0.08),
            RangeCheck("depth_ratio", "depth to length", margin=0.08),
            RangeCheck("openness", "openness", margin=0.08),
        ),
        "Check that it shows the same part of the bone, undamaged and trimmed as they were.",
    ),
    _RESOLUTION,
)
_FACE_ASPECTS = (
    (
        "size",
        (
            RangeCheck("face_length_mm", "face length", " mm", factor=1.15),
            RangeCheck("face_width_mm", "face width", " mm", factor=1.2),
            RangeCheck("face_area_mm2", "measured face area", " mm²", factor=1.25),
        ),
        "Check the units, and whether part of the face is missing.",
    ),
    _RESOLUTION,
)
_SAMPLE_DESCRIPTIONS = {
    "billowing": "billowing (ridges and furrows)",
    "relief": "relief (rim and depression)",
    "roughness": "surface texture",
    "fine": "surface texture",
    "medium": "ridges and margins",
    "coarse": "overall form",
    "d1": "outline",
    "d2": "outline",
}
_MAX_DISCARDED_FRACTION = 0.05
_MIN_OUTWARDNESS = 0.9
_MIN_TAPER = 0.01
_MIN_MARGIN_DEPTH_MM = 4.0
_MIN_CUT_DISTANCE_MM = 16.0


def find_violations(
    checks: Iterable[RangeCheck], facts: Mapping[str, JsonValue], reference: ReferenceData
) -> str:
    """Describe the facts that fail their check, or return an empty string."""
    violations = []
    for check in checks:
        value, span = facts.get(check.fact), reference.numeric_facts.get(check.fact)
        if not isinstance(value, float) or span is None:
            continue
        if not span.low / check.factor - check.margin <= value <= span.high * check.factor + check.margin:
            actual, low, high = (f"{x:.0f}" if x >= 10 else f"{x:.2f}" for x in (value, span.low, span.high))
            violations.append(f"{check.label} {actual}{check.unit}, against {low} to {high}")
    return "; ".join(violations)


def iter_scan_warnings(bone: Bone, measurement: Measurement, reference: ReferenceData) -> Iterator[str]:
    options = bone.options
    facts = {name: fact for name, fact in measurement.facts.items() if isinstance(fact, float)}
    for aspect, checks, advice in _FACE_ASPECTS if bone.symphysis else _SCAN_ASPECTS:
        if violations := find_violations(checks, facts, reference):
            yield f"The scan is unlike the reference scans in {aspect} ({violations}). {advice}"
    if bone.symphysis:
        yield from _iter_face_warnings(bone.symphysis, reference)
        if options.side and bone.symphysis.side not in (None, options.side):
            yield (
                f"The bone was given as {options.side}, but its anatomy is that of a {bone.symphysis.side} "
                "pubis. Check the labelling, and that the export did not mirror it."
            )
    if "excluded_share" in facts:
        yield (
            f"The examiner excluded {facts['excluded_share']:.0%} of the face as damaged. The interval was "
            "validated on whole faces."
        )
    if facts.get("discarded_share", 0) > _MAX_DISCARDED_FRACTION:
        yield (
            f"Loose pieces with {facts['discarded_share']:.0%} of the scan's area were left out. "
            "Check in the image that what remains is the bone."
        )
    if facts.get("outwardness", 1) < _MIN_OUTWARDNESS:
        yield (
            "The scan is too flat to show which side is the outside, so ridges cannot be told from furrows. "
            "Include the margins of the face."
        )
    if "d1" in measurement.record.samples and facts.get("taper", 1) < _MIN_TAPER:
        yield (
            "The bone's two ends are nearly alike, so another scan of it could be aligned the other way "
            "round."
        )


def _iter_face_warnings(symphysis: Symphysis, reference: ReferenceData) -> Iterator[str]:
    shape, mismatch = symphysis.shape, symphysis.mismatch
    if symphysis.alternative:
        measured, other = (
            ",".join(f"{x:.6g}" for x in symphysis.scan.convert_to_file(each.center))
            for each in (symphysis.face, symphysis.alternative)
        )
        yield (
            "Two surfaces could be the symphyseal face, and the other may give a very different age. "
            f"Decide in the image, and mark it: face={measured} was measured, and the other is face={other}."
        )
    if symphysis.is_atypical:
        finding = "does not have the form of" if mismatch > MAX_MISMATCH else "has an unusual form for"
        yield f"The measured surface {finding} a pubic symphyseal face. Confirm in the image that it is one."
    margins = reference.numeric_facts.get("margin_depth_mm")
    if margins and shape.wall_depths[0] < _MIN_MARGIN_DEPTH_MM <= margins.median:
        yield (
            "The scan ends at the edge of the face, whereas the reference scans include its margins and rim."
        )
    elif shape.end_slopes[0] < 10 and shape.reaches[0] < _MIN_CUT_DISTANCE_MM:
        yield "The scan is cut off within the symphyseal face, so one of its ends was not measured."


def reword_model_warnings(warnings: Sequence[str], card: ModelCard) -> Iterator[str]:
    """Replace the feature names in a model's warnings, such as `relief.q90`, with what they describe."""
    for warning in warnings:
        if samples := [name for name in card.samples if re.search(rf"\b{re.escape(name)}\.[a-z]", warning)]:
            aspects = dict.fromkeys(_SAMPLE_DESCRIPTIONS[name.split("_")[-1]] for name in samples)
            yield (
                f"The bone is outside the training data's range in its {' and '.join(aspects)}. Damage, "
                "pathology or another scanner can cause this, and the interval may not hold."
            )
        elif warning in card.warnings and "no skill" in warning:
            yield (
                "This model shows no skill: on people held out from its training, it was not clearly "
                "better than giving everyone the same age. Do not rely on it."
            )
        else:
            yield warning
