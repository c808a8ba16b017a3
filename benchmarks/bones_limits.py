"""Fit the limits by which a facet counts as a symphyseal face, and write them into the package.

Each range starts as that of the training faces, and its tolerance as their standard deviation. A penalized
logistic regression then adjusts both to separate the faces from all other facets.
"""

import json

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import expit

from app.age.geometry.anatomy import FaceShape
from app.age.geometry.face_limits import LIMITS_PATH, PropertyLimits
from app.age.geometry.face_search import find_candidates
from app.age.geometry.oriented_points import OrientedPoints
from app.age.geometry.symphysis import prepare_scan
from app.formats.meshes.options import ScanOptions
from benchmarks.learn_sets import get_reference_directory
from tests.support import hips as real_bones
from tests.support.hips import add_furrows, convert_mesh, cut_holes, find_other_sites, stretch_mesh, trim_mesh
from tests.support.meshes import add_noise, generate_bone_mesh

# Anatomy bounds these properties on one side only.
UPPER_BOUNDED = ["twist", "flare", "wedge", "openness", "plate", "walls", "obstruction", "back"]
LOWER_BOUNDED = ["flatness", "lower_end", "upper_end"]
UNBOUNDED = 1e6
# These properties are near 0 on intact bones, so their spread understates what a break or a hole adds.
MIN_TOLERANCES = {"plate": 0.8, "walls": 3.0, "obstruction": 25.0, "back": 60.0}
MAX_FACE_DISTANCE_MM, MIN_TRANSVERSE_COSINE = 8, 0.7
# The loss keeps faces below the first mismatch and other facets above the second. The search accepts more
# than either, because a new person lies farther from the ranges than those who set them.
FACE_MISMATCH, OTHER_MISMATCH = 1.8, 2.5
LOGIT_SLOPE, RIDGE_PENALTIES = 4.0, (3.0, 3.0, 10.0)


def iter_face_scans(hip, rng):
    center = hip.face_center
    pubis = trim_mesh(hip.mesh, center, 60)
    for radius_mm in (22, 25, 28, 32, 45):
        yield trim_mesh(pubis, center, radius_mm)
        yield trim_mesh(stretch_mesh(pubis, center, rng), center + rng.normal(0, 1.5, 3), radius_mm + 1)
    furrowed = trim_mesh(add_furrows(hip, rng.uniform(20, 60), rng), center, rng.uniform(22, 32))
    yield cut_holes(add_noise(furrowed, rng, 0.05), center, rng)


def iter_other_scans(hip, rng):
    vertices = hip.mesh.vertices
    for points in find_other_sites(hip).values():
        for point in points:
            for mesh in (hip.mesh, stretch_mesh(hip.mesh, point, rng)):
                center = vertices[np.linalg.norm(vertices - rng.normal(point, 5), axis=1).argmin()]
                yield trim_mesh(mesh, center, rng.uniform(22, 34))


def find_facets(mesh):
    """Return the center, normal and properties of each facet of `mesh`."""
    scan, facets, pose = prepare_scan(convert_mesh(mesh), ScanOptions())
    return [
        (scan.convert_to_file(each.center), each.axes[2], FaceShape.from_candidate(each).compute_properties())
        for each in find_candidates(OrientedPoints.from_facets(facets, pose), np.zeros(3))
    ]


def iter_pubic_facets(mesh, center=None):
    """Yield for each facet whether it is the face (the most nearly sagittal one), and its properties."""
    facets = find_facets(mesh)
    alignments = [
        abs(normal[0]) * (center is None or np.linalg.norm(point - center) < MAX_FACE_DISTANCE_MM)
        for point, normal, _ in facets
    ]
    if max(alignments) > MIN_TRANSVERSE_COSINE:
        face_center, _, face = facets[np.argmax(alignments)]
        yield True, face
        # Two seeds can both stop just short of one fixed point.
        yield from ((False, each) for point, _, each in facets if np.linalg.norm(point - face_center) > 4)


def iter_examples(directory, rng):
    """Yield the person, whether it is a face, and the properties of each training facet."""
    for hip in real_bones.load_hips(directory):
        for mesh in iter_face_scans(hip, rng):
            yield from ((hip.person, *each) for each in iter_pubic_facets(mesh, hip.face_center))
        for mesh in iter_other_scans(hip, rng):
            yield from ((hip.person, False, each) for *_, each in find_facets(mesh))
    for person, _, mesh in real_bones.load_pubic_bones(directory):
        yield from ((person, *each) for each in iter_pubic_facets(mesh))
    for seed in range(12):
        mesh = generate_bone_mesh(rng.uniform(18, 85), seed=seed, edge_mm=1.0, size=rng.uniform(0.95, 1.05))
        yield "generated", True, max((each for *_, each in find_facets(mesh)), key=lambda p: p["flatness"][0])


def collect_examples(directory):
    return list(iter_examples(directory, np.random.default_rng(1)))


def fit_limits(examples, held_out=None):
    """Fit the limits to the `examples` of everyone but the person `held_out`."""
    _, is_face, properties = zip(*(each for each in examples if each[0] != held_out), strict=True)
    names, is_face = list(properties[0]), np.array(is_face)
    values, weights = np.array([list(each.values()) for each in properties]).transpose(2, 0, 1)
    shown = np.where(weights > 0.5, values, np.nan)[is_face]
    low = np.where(np.isin(names, UPPER_BOUNDED), -UNBOUNDED, np.nanmin(shown, axis=0))
    high = np.where(np.isin(names, LOWER_BOUNDED), UNBOUNDED, np.nanmax(shown, axis=0))
    floors = np.array([MIN_TOLERANCES.get(name, 1e-6) for name in names])
    spreads = np.maximum(np.nanstd(shown, axis=0), floors)
    slopes = np.where(is_face, LOGIT_SLOPE, -LOGIT_SLOPE)
    midpoints = np.sqrt(np.where(is_face, FACE_MISMATCH, OTHER_MISMATCH))
    penalties = np.repeat(RIDGE_PENALTIES, len(names))

    def compute_loss(parameters):
        """The parameters move each low and high limit inwards, in spreads, and scale each squared excess."""
        low_shifts, high_shifts, log_scales = parameters.reshape(3, -1)
        below = weights * ((low - values) / spreads + low_shifts).clip(0)
        above = weights * ((values - high) / spreads + high_shifts).clip(0)
        squares, scales = below**2 + above**2, np.exp(log_scales)
        roots = np.sqrt(squares @ scales + 1e-3)
        logits = slopes * (roots - midpoints)
        derivatives = slopes * expit(logits) / (2 * roots)
        gradient = [scales * (derivatives @ x) for x in (2 * weights * below, 2 * weights * above, squares)]
        loss = np.logaddexp(0, logits).sum() + penalties @ parameters**2
        return loss, np.ravel(gradient) + 2 * penalties * parameters

    bounds = Bounds(ub=np.append(np.full(2 * len(names), np.inf), 2 * np.log(spreads / floors)))
    result = minimize(compute_loss, np.zeros(len(penalties)), jac=True, bounds=bounds)
    low_shifts, high_shifts, log_scales = result.x.reshape(3, -1)
    rows = np.transpose(
        [low + low_shifts * spreads, high - high_shifts * spreads, spreads / np.exp(log_scales / 2)]
    )
    return {name: PropertyLimits(*row) for name, row in zip(names, rows.round(3).tolist(), strict=True)}


def main():
    limits = fit_limits(collect_examples(get_reference_directory()))
    lines = ",\n".join(f'  "{name}": {json.dumps(row)}' for name, row in limits.items())
    LIMITS_PATH.write_text(f"{{\n{lines}\n}}\n")
    print(LIMITS_PATH.read_text())


if __name__ == "__main__":
    main()
