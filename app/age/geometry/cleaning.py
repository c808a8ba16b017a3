"""Mesh cleaning: convert to millimetres, mirror a left bone, crop, and remove debris."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from app.age.geometry.facets import Facets, Mask, compute_dot_products, subdivide_facets
from app.age.geometry.topology import label_components, orient_faces, weld_nearby_vertices
from app.core.errors import InvalidInput
from app.formats.meshes.options import MM_PER_UNIT, Crop, ScanOptions
from app.formats.meshes.triangles import FloatArray, Mesh, gather_indices, iter_chunks, remove_unused_vertices

# Coordinates are clipped to this value, so that squared areas fit in float32.
_MAX_COORDINATE_MM = 1e8
# A triangle with a higher length-to-width ratio is degenerate at the precision of the coordinates.
_MAX_ASPECT_RATIO = 5000
_MIN_COMPONENT_AREA_RATIO = 0.2
_MAX_COMPONENT_DISTANCE_MM = 25.0
_MIN_MAIN_AREA_FRACTION = 0.1
_WELD_TOLERANCE_MM = 1e-3
_EDGE_PER_SQRT_AREA = (4 / 3**0.5) ** 0.5


@dataclass(frozen=True)
class CleanScan:
    """A cleaned mesh. Discarded triangles remain in `mesh` and have zero area in `facets`."""

    mesh: Mesh
    facets: Facets
    crop: Crop | None
    discarded_fraction: float
    # The edge length of an equilateral triangle of the typical area, weighted by area.
    edge_mm: float
    # A point of the file lies at (point - origin) * scales in `mesh`.
    origin: FloatArray
    scales: FloatArray

    def convert_from_file(self, point: ArrayLike) -> FloatArray:
        return (np.asarray(point, dtype=np.float64) - self.origin) * self.scales

    def convert_to_file(self, point: FloatArray) -> FloatArray:
        return point / self.scales + self.origin

    def get_vertices(self) -> FloatArray:
        vertices, keep_mask = self.mesh.vertices, self.facets.areas > 0
        if not keep_mask.all():
            vertices = remove_unused_vertices(vertices, self.mesh.faces.compress(keep_mask, axis=1)).vertices
        return crop_vertices(vertices, self.crop)

    def subdivide(self, step_mm: float) -> list[Facets]:
        """Subdivide to edges of `step_mm`, then crop, so that the boundary is independent of the mesh."""
        groups = subdivide_facets(self.mesh, self.facets, step_mm)
        if self.crop:
            for facets in groups:
                facets.exclude_facets(~_compute_crop_mask(facets.centers, self.crop))
        return groups


def clean_mesh(
    mesh: Mesh, options: ScanOptions, *, fix_winding: bool, max_discarded: float = 1.0
) -> CleanScan:
    """Clean `mesh`, welding it first if it is fragmented or loses more than the fraction `max_discarded`."""
    try:
        scan = _clean_mesh(mesh, options, fix_winding)
        if scan.discarded_fraction <= max_discarded:
            return scan
    except InvalidInput as error:
        if error.code != "fragmented_mesh":
            raise
    return _clean_mesh(
        weld_nearby_vertices(mesh, _WELD_TOLERANCE_MM / MM_PER_UNIT[options.units]), options, fix_winding
    )


def _clean_mesh(mesh: Mesh, options: ScanOptions, fix_winding: bool) -> CleanScan:
    crop, scale = options.crop, MM_PER_UNIT[options.units]
    if crop:
        mesh = crop_mesh(mesh, crop)

    # Centering on the median, which ignores distant debris, makes float32 sufficient.
    origin = np.median(mesh.vertices[:, :: mesh.vertices.shape[1] // 1000 + 1], axis=1)[:, None]
    scales = np.array([[-scale if options.side == "left" else scale], [scale], [scale]], dtype=np.float32)
    vertices = np.empty_like(mesh.vertices, dtype=np.float32, order="C")
    for chunk in iter_chunks(vertices.shape[1]):
        vertices[:, chunk] = ((mesh.vertices[:, chunk] - origin) * scales).clip(
            -_MAX_COORDINATE_MM, _MAX_COORDINATE_MM
        )
    mesh = Mesh(vertices, orient_faces(mesh.faces) if fix_winding else mesh.faces)

    facets = Facets.from_mesh(mesh)
    facets.exclude_facets(2 * _MAX_ASPECT_RATIO * facets.areas <= np.square(facets.longest_edges))
    area = float(facets.areas.sum())
    if area == 0:
        raise InvalidInput(
            "none of the mesh's triangles has any area; export the scan again", code="no_faces"
        )
    facets.exclude_facets(_find_debris(mesh, facets))
    discarded_fraction = max(1 - float(facets.areas.sum()) / area, 0.0)
    areas = facets.areas
    edge_mm = _EDGE_PER_SQRT_AREA * float((areas * np.sqrt(areas)).sum() / areas.sum())
    if crop:
        x, y, z = ((crop.center - origin[:, 0]) * scales[:, 0]).tolist()
        crop = Crop((x, y, z), crop.radius * scale)
    return CleanScan(mesh, facets, crop, discarded_fraction, edge_mm, origin[:, 0], scales[:, 0])


def crop_mesh(mesh: Mesh, crop: Crop) -> Mesh:
    """Return the triangles that have a corner inside `crop`."""
    is_inside = _compute_crop_mask(mesh.vertices, crop)
    intersects_crop = np.concatenate(
        [is_inside.take(mesh.faces[:, chunk]).any(axis=0) for chunk in iter_chunks(mesh.triangle_count)]
    )
    if not intersects_crop.any():
        raise _build_empty_crop_error(mesh.vertices)
    return remove_unused_vertices(mesh.vertices, mesh.faces.compress(intersects_crop, axis=1))


def crop_vertices(vertices: FloatArray, crop: Crop | None) -> FloatArray:
    if crop is None:
        return vertices
    inside = _compute_crop_mask(vertices, crop)
    if not inside.any():
        raise _build_empty_crop_error(vertices)
    return vertices.compress(inside, axis=1)


def _compute_crop_mask(points: FloatArray, crop: Crop) -> Mask:
    center = np.array(crop.center, dtype=np.float64)[:, None]
    offsets = (points[:, chunk] - center for chunk in iter_chunks(points.shape[1]))
    return np.concatenate([compute_dot_products(offset, offset) <= crop.radius**2 for offset in offsets])


def _build_empty_crop_error(vertices: FloatArray) -> InvalidInput:
    low, high = (
        ", ".join(f"{x:.6g}" for x in corner) for corner in (vertices.min(axis=1), vertices.max(axis=1))
    )
    return InvalidInput(
        f"the crop contains no vertices: the mesh extends from ({low}) to ({high}); "
        "give the crop in the file's coordinates and units",
        code="empty_crop",
    )


def _find_debris(mesh: Mesh, facets: Facets) -> Mask:
    """Mask every connected component except the largest and its large neighbours (a cracked bone)."""
    has_area = facets.areas > 0
    links = mesh.faces if has_area.all() else mesh.faces.compress(has_area, axis=1)
    components = gather_indices(label_components(links, mesh.vertices.shape[1]), mesh.faces[0])
    if components.min() == components.max():
        return ~has_area
    areas = np.bincount(components, weights=facets.areas)
    main = areas.argmax()
    if areas[main] < _MIN_MAIN_AREA_FRACTION * areas.sum():
        raise InvalidInput(
            f"the scan has {np.count_nonzero(areas):,} disconnected components and none is dominant; "
            "merge them into one surface, or give a crop around the symphyseal face",
            code="fragmented_mesh",
        )
    keep_mask = areas >= _MIN_COMPONENT_AREA_RATIO * areas[main]
    if np.count_nonzero(keep_mask) > 1:
        centers = {
            component: facets.centers @ (facets.areas * (components == component)) / areas[component]
            for component in np.flatnonzero(keep_mask)
        }
        for component, center in centers.items():
            keep_mask[component] = np.linalg.norm(center - centers[main]) <= _MAX_COMPONENT_DISTANCE_MM
    debris: Mask = ~keep_mask[components]
    return debris
