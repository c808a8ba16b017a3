"""Measure on real bones how often the face and its side are found, and other anatomy is rejected.

Each person's scans are searched with limits that were fitted to the other people.
"""

from typing import NamedTuple

import numpy as np

from app.age.geometry.symphysis import locate_symphysis
from app.core.errors import InvalidInput
from app.formats.meshes.options import ScanOptions
from benchmarks.bones_limits import collect_examples, fit_limits
from benchmarks.learn_sets import get_reference_directory, print_table
from tests.support import hips as real_bones
from tests.support.hips import add_furrows, convert_mesh, cut_holes, draw_random_pose, stretch_mesh, trim_mesh
from tests.support.meshes import add_noise, build_mesh, close_holes, resample_mesh

MAX_DISTANCE_MM = 8


class Finding(NamedTuple):
    center: np.ndarray
    side: str | None
    is_doubtful: bool


def trim_around_face(radius_mm):
    return lambda hip, _: trim_mesh(hip.mesh, hip.face_center, radius_mm)


def roughen_hip(hip, rng):
    return cut_holes(add_noise(add_furrows(hip, 20, rng), rng, 0.1), hip.face_center, rng)


SCANS = {
    "whole hip": lambda hip, _: hip.mesh,
    "whole hip, stretched": lambda hip, rng: stretch_mesh(hip.mesh, hip.face_center, rng),
    "whole hip, resampled at 2.5 mm": lambda hip, _: resample_mesh(hip.mesh, 2.5),
    "whole hip, rough": roughen_hip,
    **{f"trimmed to {radius} mm": trim_around_face(radius) for radius in (60, 40, 30, 22)},
    "trimmed to 30 mm, stretched": lambda hip, rng: trim_mesh(
        stretch_mesh(hip.mesh, hip.face_center, rng), hip.face_center, 30
    ),
    "trimmed to 30 mm, rough": lambda hip, rng: trim_mesh(roughen_hip(hip, rng), hip.face_center, 30),
    "trimmed to 26 mm, capped": lambda hip, rng: close_holes(trim_around_face(26)(hip, rng)),
}


def locate_face(mesh, limits, rng):
    """Search `mesh` in a random pose. Return the finding in the frame of `mesh`, or None if rejected."""
    apply_pose = draw_random_pose(rng)
    posed = convert_mesh(build_mesh(apply_pose(mesh.vertices), mesh.faces))
    try:
        found = locate_symphysis(posed, ScanOptions(), limits)
    except InvalidInput:
        return None
    origin = apply_pose(np.zeros(3))
    center = (apply_pose(np.eye(3)) - origin) @ (found.scan.convert_to_file(found.face.center) - origin)
    return Finding(center, found.side, found.is_atypical or bool(found.alternative))


def count_outcomes(findings, sides):
    accepted = [(each, side) for each, side in zip(findings, sides, strict=True) if each]
    return [
        f"{len(accepted)} of {len(findings)}",
        sum(each.is_doubtful for each, _ in accepted),
        sum(each.side == side for each, side in accepted),
        sum(each.side not in (None, side) for each, side in accepted),
    ]


def iter_face_rows(hips, limits, rng):
    for title, build_scan in SCANS.items():
        findings = [locate_face(build_scan(hip, rng), limits[hip.person], rng) for hip in hips]
        distances = np.array(
            [np.linalg.norm(f.center - hip.face_center) for f, hip in zip(findings, hips, strict=True) if f]
        )
        yield [
            title,
            *count_outcomes(findings, [hip.side for hip in hips]),
            (distances < MAX_DISTANCE_MM).sum(),
            f"{np.median(distances):.1f}, {distances.max():.1f}",
        ]
    bones = real_bones.load_pubic_bones(get_reference_directory())
    findings = [locate_face(mesh, limits[person], rng) for person, _, mesh in bones]
    yield ["`pubic-bones`", *count_outcomes(findings, [side for _, side, _ in bones]), "", ""]


def iter_rejection_rows(hips, limits, rng):
    points = [(hip, real_bones.find_other_sites(hip)) for hip in hips]
    for site in points[0][1]:
        findings = [
            locate_face(crop, limits[hip.person], rng)
            for hip, sites in points
            for point in sites[site]
            if len((crop := trim_mesh(hip.mesh, point, rng.uniform(22, 32))).faces)
        ]
        silent_count = sum(not each.is_doubtful for each in findings if each)
        yield [site, f"{findings.count(None)} of {len(findings)}", silent_count]


def main():
    hips, rng = real_bones.load_hips(get_reference_directory()), np.random.default_rng(0)
    examples = collect_examples(get_reference_directory())
    limits = {hip.person: fit_limits(examples, held_out=hip.person) for hip in hips}
    header = [
        "scan",
        "accepted",
        "warned",
        "side correct",
        "side wrong",
        "within 8 mm",
        "median, maximum (mm)",
    ]
    print_table(header, iter_face_rows(hips, limits, rng))
    header = ["crops of 22 to 32 mm from", "rejected", "accepted without a warning"]
    print_table(header, iter_rejection_rows(hips, limits, rng))


if __name__ == "__main__":
    main()
