"""Mesh connectivity: connected components and consistent triangle winding."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from app.formats.meshes.triangles import (
    Indices,
    Mesh,
    find_duplicate_columns,
    gather_indices,
    iter_chunks,
    remove_unused_vertices,
)


def label_components(links: Indices, node_count: int) -> Indices:
    """Label each node with the lowest node of its component; each column of `links` connects its entries.

    SciPy's `connected_components` needs a graph and its transpose: several times the memory of the file.
    """
    parents = np.arange(node_count, dtype=np.int32)
    while links.size:
        for chunk in iter_chunks(links.shape[1]):
            lowest = links[:, chunk].min(axis=0)
            for ends in links[:, chunk]:
                np.minimum.at(parents, ends, lowest)
        while not np.array_equal(ancestors := gather_indices(parents, parents), parents):
            parents = ancestors
        roots = (parents.take(links[:, chunk]) for chunk in iter_chunks(links.shape[1]))
        links = np.concatenate(
            [ends.compress((ends[1:] != ends[0]).any(axis=0), axis=1) for ends in roots], 1
        )
    return parents


def weld_nearby_vertices(mesh: Mesh, tolerance: float) -> Mesh:
    """Merge vertices within `tolerance`, as an export that rounds each triangle separately leaves them."""
    count = mesh.vertices.shape[1]
    neighbors = KDTree(mesh.vertices.T).query(mesh.vertices.T, k=8, distance_upper_bound=tolerance)[1].T
    links = np.where(neighbors < count, neighbors, neighbors[0]).astype(np.int32)
    return remove_unused_vertices(mesh.vertices, gather_indices(label_components(links, count), mesh.faces))


def orient_faces(faces: Indices) -> Indices:
    """Return `faces` without duplicates, each wound consistently with its neighbours."""
    # Most scans have a few inconsistent edges, too few to enclose a thousandth of the surface.
    if _count_inconsistent_edges(faces) ** 2 * 1000 <= faces.shape[1]:
        return faces
    representatives = find_duplicate_columns(np.sort(faces, axis=0).view(np.uint32))
    faces = faces.compress(representatives == np.arange(len(representatives)), axis=1)
    return np.where(_find_faces_to_flip(faces), faces[::-1], faces)


def _count_inconsistent_edges(faces: Indices) -> int:
    """Count repeated directed edges: consistent neighbours traverse a shared edge in opposite directions."""
    edges = np.empty((*faces.shape, 2), dtype=np.int32)
    for corner in range(3):
        edges[corner, :, 0], edges[corner, :, 1] = faces[corner], faces[corner - 1]
    keys = edges.view(np.int64).ravel()
    keys.sort()
    return int(np.count_nonzero(keys[1:] == keys[:-1]))


def _find_faces_to_flip(faces: Indices) -> NDArray[np.bool_]:
    count = faces.shape[1]
    edges = np.stack([faces.ravel(), faces[[1, 2, 0]].ravel()])
    ascending = edges[0] < edges[1]
    edges[:, ~ascending] = edges[::-1, ~ascending]
    representatives = find_duplicate_columns(edges.view(np.uint32))
    del edges
    # A non-manifold edge (three or more faces) does not constrain the winding.
    shared = (np.bincount(representatives, minlength=len(representatives)) == 2)[representatives]
    first = np.flatnonzero(
        shared & (representatives != np.arange(len(representatives), dtype=np.int32))
    ).astype(np.int32)
    second = representatives[first]
    # Node 2f is face f unchanged, and node 2f + 1 is face f flipped.
    links = 2 * (np.stack([first, second]) % count)
    links[1] += ascending[first] == ascending[second]
    del representatives, first, second
    components = label_components(np.concatenate([links, links ^ 1], axis=1), 2 * count)
    flip = components[1::2] < components[::2]
    # Each component keeps the winding of the majority of its faces.
    component = np.minimum(components[::2], components[1::2])
    mostly_flipped: NDArray[np.bool_] = np.bincount(component, weights=flip - 0.5)[component] > 0
    return flip ^ mostly_flipped
