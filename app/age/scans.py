"""Measure a case's scan as the model's reference collection was measured."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from app.age.geometry import EXTRACTOR
from app.age.geometry.bone import WINDOW_RADIUS_MM, Bone, load_bone
from app.age.geometry.settings import MeshSettings
from app.age.geometry.symphysis import Symphysis
from app.age.schemas import LocatedFace
from app.age.warnings import SIZE_CHECKS, RangeCheck, find_violations
from app.core.errors import InvalidInput, error_field_context
from app.core.extractor import Measurement
from app.formats.meshes.options import ScanOptions
from app.formats.meshes.sites import PUBIC_SYMPHYSIS, parse_site
from app.ml.model.card import ModelCard

_CROP_CHECKS = (*SIZE_CHECKS, RangeCheck("crop_radius_mm", "crop radius", " mm", factor=1.05))


@dataclass(frozen=True)
class MeasuredScan:
    bone: Bone
    measurement: Measurement
    face: LocatedFace | None


def get_mesh_settings(card: ModelCard) -> MeshSettings:
    return MeshSettings.from_stored(card.get_extraction_settings(EXTRACTOR.version))


def is_first_release_model(card: ModelCard) -> bool:
    """Return whether release 0.1.0 trained this mesh model, whose cases must repeat exactly."""
    return card.measuring is not None and "region" not in card.measuring.settings


def get_site(card: ModelCard) -> str | None:
    """Return the anatomical site of the model's dataset. That of a mesh dataset is the pubis by default."""
    slices = {name.lower(): values for name, values in card.reference.slices.items()}
    stated = card.reference.text_facts.get("site") or slices.get("site", {})
    site = next(filter(None, map(parse_site, stated)), None)
    return site or (PUBIC_SYMPHYSIS if card.kind == "mesh" else None)


def measure_scan(
    path: Path, options: ScanOptions, settings: MeshSettings, card: ModelCard | None
) -> MeasuredScan:
    bone = load_bone(path, replace(options, site=get_site(card) if card else None), settings)
    return MeasuredScan(
        bone, bone.measure(), describe_face(bone.symphysis, options) if bone.symphysis else None
    )


def describe_face(symphysis: Symphysis, options: ScanOptions) -> LocatedFace:
    scan, face, shape = symphysis.scan, symphysis.face, symphysis.shape
    return LocatedFace(
        center=scan.convert_to_file(face.center).tolist(),
        normal=(face.axes[2] * np.sign(scan.scales)).tolist(),
        radius=WINDOW_RADIUS_MM[1] / scan.scales[1],
        length_mm=shape.length,
        width_mm=shape.width,
        side=symphysis.side,
        located_by="examiner" if options.face else "search",
    )


def check_crop(scan: MeasuredScan, card: ModelCard) -> None:
    """Reject a whole scan that shows more or less bone than the reference scans."""
    if scan.face or is_first_release_model(card):
        return
    if violations := find_violations(_CROP_CHECKS, scan.measurement.facts, card.reference):
        raise InvalidInput(
            f"the scan is cropped differently from the reference collection ({violations}). This model "
            f"measures the whole scan of the {get_site(card)}: check the units, and trim it or give a crop "
            "as they had.",
            code="crop_mismatch",
        )


def check_side(scan: MeasuredScan, card: ModelCard) -> None:
    is_known = scan.bone.options.side or (scan.face and scan.face.side)
    if not is_known and {"left", "right"} & set(card.reference.text_facts.get("side", ())):
        with error_field_context("side"):
            raise InvalidInput(
                "the model was trained on bones of known side, and this scan does not show its side. "
                "Give side=left or side=right.",
                code="side_required",
            )
