"""Detect the caps with which scanning software closes the cut of a trimmed scan."""

import numpy as np

from app.age.geometry.facets import Facets, Mask, compute_dot_products
from app.age.geometry.topology import label_components
from app.formats.meshes.triangles import Mesh, find_duplicate_columns

_CREASE_COSINE = float(np.cos(np.radians(45)))
_MIN_BONE_FRACTION = 0.5


def find_caps(mesh: Mesh, facets: Facets) -> Mask:
    """Mask what a closed crease separates from the main surface of its piece. Bone has no such crease."""
    count = mesh.triangle_count
    edges = np.sort([mesh.faces.ravel(), mesh.faces[[1, 2, 0]].ravel()], axis=0)
    first, second = np.arange(3 * count) % count, find_duplicate_columns(edges.view(np.uint32)) % count
    alignments = compute_dot_products(facets.normals[:, first], facets.normals[:, second])
    is_smooth = alignments > _CREASE_COSINE * facets.areas[first] * facets.areas[second]
    regions = label_components(np.stack([first[is_smooth], second[is_smooth]]).astype(np.int32), count)
    pieces = label_components(np.stack([first, second]).astype(np.int32), count)
    region_areas = np.bincount(regions, facets.areas)[regions]
    is_bone = region_areas > _MIN_BONE_FRACTION * np.bincount(pieces, facets.areas)[pieces]
    is_cap: Mask = ~is_bone & np.isin(pieces, pieces[is_bone])
    return is_cap
