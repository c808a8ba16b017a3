"""Locate the symphyseal face in a scan of a whole hip bone, a pubic fragment or the face alone."""

from dataclasses import dataclass, replace

import numpy as np

from app.age.geometry.anatomy import FaceShape, detect_side
from app.age.geometry.caps import find_caps
from app.age.geometry.cleaning import CleanScan, clean_mesh, crop_mesh
from app.age.geometry.face_limits import MAX_MISMATCH, FaceLimits, compute_mismatch, load_face_limits
from app.age.geometry.face_search import FaceCandidate, find_candidates, fit_candidate
from app.age.geometry.facets import Facets
from app.age.geometry.hip import HipLandmarks, find_hip_landmarks
from app.age.geometry.lattice import SPACING_MM
from app.age.geometry.oriented_points import CELL_MM, OrientedPoints, merge_small_facets
from app.age.geometry.pose import CLOSED_MESH_NORMAL_LENGTH, MAX_SEARCH_RADIUS_MM, Pose, compute_pose
from app.core.errors import InvalidInput
from app.formats.meshes.options import MM_PER_UNIT, Crop, ScanOptions, Side
from app.formats.meshes.triangles import Mesh

# On a whole hip bone the rami already identify the pubis, so an atypical face is still measured.
_MAX_HIP_MISMATCH = 10.0
_TYPICAL_MISMATCH = 1.0
_PUBIS_RADIUS_MM = 52.0
_MAX_MARK_DISTANCE_MM = 8.0
_MAX_UNWELDED_FRACTION = 0.01
_ALTERNATIVE_RANK_MARGIN, _ALTERNATIVE_SEPARATION_MM = 1.0, 3.0


@dataclass(frozen=True)
class Symphysis:
    """A located face. `face`, `alternative`, `pose` and `facets` are in the coordinates of `scan.mesh`."""

    scan: CleanScan
    facets: Facets
    pose: Pose
    face: FaceCandidate
    shape: FaceShape
    mismatch: float
    side: Side | None
    # Another facet that matches about as well, so that a small change in the scan could select it.
    alternative: FaceCandidate | None

    @property
    def is_atypical(self) -> bool:
        return self.mismatch > _TYPICAL_MISMATCH


def locate_symphysis(mesh: Mesh, options: ScanOptions, limits: FaceLimits | None = None) -> Symphysis:
    """Return the face at `options.face`, or else the best match within `options.crop` or the whole mesh."""
    scale, limits = MM_PER_UNIT[options.units], limits or load_face_limits()
    hip = None if options.crop else find_hip_landmarks(mesh, scale)
    if options.face:
        x, y, z = options.face
        try:
            nearby = crop_mesh(mesh, Crop((x, y, z), _PUBIS_RADIUS_MM / scale))
        except InvalidInput:
            raise _build_mark_error() from None
        return _search_face(nearby, options, hip, limits)
    if hip:
        x, y, z = hip.pubis.tolist()
        try:
            pubis = crop_mesh(mesh, Crop((x, y, z), _PUBIS_RADIUS_MM / scale))
            return _search_face(pubis, options, hip, limits)
        except InvalidInput:
            pass  # On a broken hip bone the extremity with two rami need not be the pubis.
    return _search_face(mesh, options, None, limits)


def prepare_scan(mesh: Mesh, options: ScanOptions) -> tuple[CleanScan, Facets, Pose]:
    """Clean `mesh`, and return with it its uniformly sized facets without caps, and their pose."""
    scan = clean_mesh(mesh, options, fix_winding=True, max_discarded=_MAX_UNWELDED_FRACTION)
    is_closed = (
        np.linalg.norm(scan.facets.normals.sum(axis=1)) < CLOSED_MESH_NORMAL_LENGTH * scan.facets.areas.sum()
    )
    if is_closed:
        scan.facets.exclude_facets(find_caps(scan.mesh, scan.facets))
    facets = merge_small_facets(scan.subdivide(SPACING_MM))
    return scan, facets, compute_pose([facets], options.units, MAX_SEARCH_RADIUS_MM)


def _search_face(mesh: Mesh, options: ScanOptions, hip: HipLandmarks | None, limits: FaceLimits) -> Symphysis:
    scan, facets, pose = prepare_scan(mesh, options)
    surface = OrientedPoints.from_facets(facets, pose)
    if options.face:
        distances = surface.compute_distances(scan.convert_from_file(options.face))
        if distances.min() > _MAX_MARK_DISTANCE_MM:
            raise _build_mark_error()
        nearest = distances.argmin()
        mark = (
            scan.convert_from_file(options.face) if distances.min() < CELL_MM else surface.points[:, nearest]
        )
        matches = [fit_candidate(surface, mark, surface.normals[:, nearest], fixed=True)]
    else:
        outward = (
            scan.convert_from_file(hip.pubis) - scan.convert_from_file(hip.center) if hip else np.zeros(3)
        )
        max_mismatch = _MAX_HIP_MISMATCH if hip else MAX_MISMATCH
        matches = _select_matches(find_candidates(surface, outward), limits, max_mismatch, options.units)
    face = fit_candidate(surface, matches[0].center, matches[0].axes[2], fixed=bool(options.face))
    # The last fit uses a grid in the face's own frame, which does not depend on how the scan was trimmed.
    face_pose = replace(pose, center=face.center.astype(np.float64), axes=face.axes.astype(np.float64))
    surface = OrientedPoints.from_facets(facets, face_pose)
    face = fit_candidate(surface, face.center, face.axes[2], fixed=bool(options.face))
    # The best match is itself an alternative if it was so weak a fixed point that the refinement left it.
    alternative = next(
        (each for each in matches if face.compute_separation_mm(each) > _ALTERNATIVE_SEPARATION_MM), None
    )
    side = detect_side(face, scan.convert_from_file(hip.center) if hip else None)
    if side and options.side == "left":  # Cleaning has mirrored the scan.
        side = "left" if side == "right" else "right"
    shape = FaceShape.from_candidate(face)
    return Symphysis(scan, facets, pose, face, shape, compute_mismatch(shape, limits), side, alternative)


def _select_matches(
    candidates: list[FaceCandidate], limits: FaceLimits, max_mismatch: float, units: str
) -> list[FaceCandidate]:
    """Return the best match, followed by the candidates that rank within `_ALTERNATIVE_RANK_MARGIN` of it."""
    shapes = [FaceShape.from_candidate(candidate) for candidate in candidates]
    mismatches = np.array([compute_mismatch(shape, limits) for shape in shapes])
    if (mismatches <= max_mismatch).any():
        ranks = mismatches + [shape.bevel_score for shape in shapes]
        ranks[mismatches > max_mismatch + _ALTERNATIVE_RANK_MARGIN] = np.inf
        best = np.where(mismatches <= max_mismatch, ranks, np.inf).argmin()
        is_alternative = (ranks < ranks[best] + _ALTERNATIVE_RANK_MARGIN) & (np.arange(len(ranks)) != best)
        return [candidates[index] for index in (best, *np.flatnonzero(is_alternative))]
    # A facet that would match if it were longer is what a break or a trim through the face leaves.
    remnants = [
        shape.length
        for shape in shapes
        if shape.length < limits["length"].low
        and compute_mismatch(shape, limits, is_partial=True) <= MAX_MISMATCH
    ]
    finding = (
        f"too little of the symphyseal face remains, if this is one: about {max(remnants):.0f} mm"
        if remnants
        else "no pubic symphyseal face was found: the scan shows other anatomy, or too little of the face"
    )
    raise InvalidInput(
        f"{finding}. Check that the scan is in {units}. If the face is there, mark its center with "
        "face=x,y,z. A collection of another joint must name it in a `site` column of labels.csv.",
        code="not_a_symphysis",
    )


def _build_mark_error() -> InvalidInput:
    return InvalidInput(
        f"face is more than {_MAX_MARK_DISTANCE_MM:g} mm from the bone; give a point on the symphyseal face, "
        "in the file's coordinates and units"
    )
