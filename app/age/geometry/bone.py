"""The feature extraction of one scan, from its file to samples and scan metadata."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import JsonValue

from app.age.geometry.cleaning import clean_mesh, crop_vertices
from app.age.geometry.facets import Facets
from app.age.geometry.lattice import SPACING_MM
from app.age.geometry.oriented_points import apply_smoothstep
from app.age.geometry.pose import Pose, compute_pose
from app.age.geometry.settings import REGION_SAMPLES, MeshSettings, SampleName
from app.age.geometry.surface import SAMPLE_SIZE, Surface
from app.age.geometry.symphysis import Symphysis, locate_symphysis
from app.core.errors import InvalidInput
from app.core.extractor import Measurement
from app.core.records import Float64Array, Record, Sample
from app.formats.meshes import read_mesh
from app.formats.meshes.options import MM_PER_UNIT, ScanOptions
from app.formats.meshes.sites import PUBIC_SYMPHYSIS
from app.formats.meshes.triangles import FloatArray, Mesh, iter_chunks

# The measured window is whole up to the first distance from the center of the face and ends at the second.
# It stays clear of the boundary of a scan that is trimmed 22 mm around the face.
WINDOW_RADIUS_MM = (10.0, 17.0)
# The widest smoothing reads this far around the window, and the images show the same part.
_SUPPORT_RADIUS_MM, _SUPPORT_DEPTH_MM = 28.0, 14.0
# Smoothing spreads damage beyond its outline, so the weight returns to 1 only this far outside an exclusion.
_EXCLUSION_FADE_MM = 2.0
_MIN_INTACT_FRACTION = 0.4
_TAIL_SIZE = SAMPLE_SIZE // 10


@dataclass(frozen=True)
class Bone:
    """A scan prepared for measuring. Under `align=none` it has no `facets` and no `pose`."""

    options: ScanOptions
    sample_names: list[SampleName]
    facts: dict[str, JsonValue]
    facets: list[Facets]
    pose: Pose | None = None
    d1: Float64Array | None = None
    symphysis: Symphysis | None = None
    # The excluded spheres as rows of x, y, z and radius, in the frame of `pose`.
    exclusions: tuple[FloatArray, ...] = ()

    @cached_property
    def surface(self) -> Surface:
        assert self.pose is not None
        return Surface(self.facets, self.pose, self.compute_window if self.symphysis else None)

    def compute_window(self, points: FloatArray) -> FloatArray:
        """Return the weight in the samples of each of `points` (3, n), given in the frame of the face."""
        weights = apply_smoothstep(np.hypot(points[0], points[1]), *WINDOW_RADIUS_MM)
        for sphere in self.exclusions:
            distances = np.linalg.norm(points - sphere[:3, None], axis=0) - sphere[3]
            weights *= apply_smoothstep(distances, _EXCLUSION_FADE_MM, 0)
        return weights

    def measure(self) -> Measurement:
        facts = dict(self.facts)
        if self.sample_names != ["d1"]:
            facts["area_mm2"] = float(self.surface.weights.sum())
            facts["face_area_mm2"] = float(self.surface.face_areas.sum())
        samples = {str(name): Sample(self._compute_sample(name)) for name in self.sample_names}
        return Measurement(Record(samples), facts)

    def _compute_sample(self, name: str) -> Float64Array:
        if name == "d1" and self.d1 is not None:
            return self.d1
        values = self.surface.compute_sample(name)
        if self.symphysis:
            # The extremes of so small an area follow the lattice, so each tail is replaced by its mean.
            for tail in (values[:_TAIL_SIZE], values[-_TAIL_SIZE:]):
                tail[:] = tail.mean()
        return values


def load_bone(path: Path, options: ScanOptions, settings: MeshSettings) -> Bone:
    if settings.region == "face" and options.site not in (None, PUBIC_SYMPHYSIS):
        samples = [name for name in settings.samples if name in REGION_SAMPLES["scan"]]
        settings = MeshSettings(region="scan", samples=samples)
    if settings.region == "face":
        return _load_face(*read_scan(path, options), settings)
    if options.face or options.exclude:
        raise InvalidInput(
            "face and exclude apply to the symphyseal face, but the whole scan is measured here"
        )
    return _load_whole_scan(path, options, settings)


def read_scan(path: Path, options: ScanOptions) -> tuple[Mesh, ScanOptions]:
    """Read a mesh. The units that its file declares replace the default of millimetres in `options`."""
    mesh = read_mesh(path)
    return mesh, replace(options, units=mesh.units) if mesh.units and options.units == "mm" else options


def compute_signed_d1(vertices: FloatArray, scale: float = 1.0) -> Float64Array:
    """Return each vertex's distance from the origin, negated where x < 0 (equations 6 and 7 of the paper)."""
    distances = np.empty(vertices.shape[1])
    for chunk in iter_chunks(len(distances)):
        x, y, z = vertices[:, chunk].astype(np.float64)
        distances[chunk] = np.copysign(np.sqrt(x * x + y * y + z * z) * scale, x + 0.0)
    return distances


def _load_whole_scan(path: Path, options: ScanOptions, settings: MeshSettings) -> Bone:
    mesh, options = read_scan(path, options)
    scale = MM_PER_UNIT[options.units]
    facts: dict[str, JsonValue] = {"triangles": mesh.triangle_count}
    if settings.align == "none":
        return Bone(
            options,
            settings.samples,
            facts,
            [],
            d1=compute_signed_d1(crop_vertices(mesh.vertices, options.crop), scale),
        )

    scan = clean_mesh(mesh, options, fix_winding=settings.samples != ["d1"])
    del mesh
    vertices = scan.get_vertices() if "d1" in settings.samples else None
    facets = scan.subdivide(SPACING_MM)
    pose = compute_pose(facets, options.units)
    length, width, depth = pose.spreads_mm.tolist()
    facts |= {
        "region": "scan",
        "site": options.site,
        "side": options.side,
        "edge_mm": scan.edge_mm,
        "crop_radius_mm": options.crop.radius * scale if options.crop else None,
        "radius_mm": pose.radius_mm,
        "length_mm": float(np.ptp(pose.bounds_mm[:, 0])),
        "width_ratio": width / length,
        "depth_ratio": depth / length,
        "openness": float(np.linalg.norm(pose.mean_normal)),
        "outwardness": abs(pose.outwardness),
        "taper": pose.taper,
        "discarded_share": scan.discarded_fraction,
    }
    d1 = None if vertices is None else compute_signed_d1(pose.transform_points(vertices), 1 / pose.radius_mm)
    return Bone(options, settings.samples, facts, facets, pose, d1)


def _load_face(mesh: Mesh, options: ScanOptions, settings: MeshSettings) -> Bone:
    symphysis = locate_symphysis(mesh, options)
    scan, face, shape = symphysis.scan, symphysis.face, symphysis.shape
    pose = replace(symphysis.pose, center=face.center.astype(np.float64), axes=face.axes.astype(np.float64))
    points = pose.transform_points(symphysis.facets.centers)
    is_near = (np.hypot(points[0], points[1]) < _SUPPORT_RADIUS_MM) & (np.abs(points[2]) < _SUPPORT_DEPTH_MM)
    points, facets = points.compress(is_near, axis=1), symphysis.facets.select(is_near)
    bounds_mm = np.array([points.min(axis=1), points.max(axis=1)], np.float64)
    pose = replace(pose, bounds_mm=bounds_mm, area_mm2=float(facets.areas.sum()))
    exclusions = tuple(
        np.append(
            face.axes @ (scan.convert_from_file(sphere.center) - face.center), sphere.radius * scan.scales[1]
        )
        for sphere in options.exclude
    )
    facts: dict[str, JsonValue] = {
        "triangles": mesh.triangle_count,
        "region": "face",
        "site": PUBIC_SYMPHYSIS,
        "side": options.side,
        "edge_mm": scan.edge_mm,
        "face_length_mm": shape.length,
        "face_width_mm": shape.width,
        "margin_depth_mm": shape.wall_depths[0],
        "outwardness": abs(pose.outwardness),
        "discarded_share": scan.discarded_fraction,
    }
    bone = Bone(options, settings.samples, facts, [facets], pose, symphysis=symphysis, exclusions=exclusions)
    if exclusions:
        weights = [
            face.weights @ each.compute_window(face.neighborhood.points)
            for each in (bone, replace(bone, exclusions=()))
        ]
        intact_fraction = float(weights[0] / weights[1])
        if intact_fraction < _MIN_INTACT_FRACTION:
            raise InvalidInput(
                f"too little of the symphyseal face remains: {intact_fraction:.0%} lies outside the excluded "
                f"areas, and an estimate needs {_MIN_INTACT_FRACTION:.0%}",
                code="incomplete_face",
            )
        facts["excluded_share"] = 1 - intact_fraction
    return bone
