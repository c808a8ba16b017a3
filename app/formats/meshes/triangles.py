"""The mesh type that every reader returns, with shared validation and vertex welding."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from app.core.errors import InvalidInput, LimitExceeded, UnreadableFile

MAX_TRIANGLES = 20_000_000
MAX_VERTICES = 3 * MAX_TRIANGLES
MAX_COORDINATE = 1e12

FloatArray = NDArray[np.floating[Any]]
Indices = NDArray[np.int32]
Integers = NDArray[np.integer[Any]]


@dataclass(frozen=True)
class Mesh:
    """A triangle mesh. `vertices` (3, n) are distinct, finite and each referenced by `faces` (3, m)."""

    vertices: FloatArray
    faces: Indices
    # The units that the file declares, if they are not millimetres.
    units: str | None = None

    @property
    def triangle_count(self) -> int:
        return int(self.faces.shape[1])


def iter_chunks(count: int, size: int = 2**15) -> Iterator[slice]:
    """Yield slices of `range(count)` small enough for temporary arrays to stay in the CPU cache."""
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def build_truncation_error(reason: str) -> UnreadableFile:
    return UnreadableFile(f"the file is truncated: {reason}; copy or export it again", code="truncated_file")


def build_corruption_error(reason: str) -> UnreadableFile:
    return UnreadableFile(f"the file is corrupt: {reason}; export the scan again")


def check_counts(triangle_count: int, vertex_count: int = 0) -> None:
    if triangle_count > MAX_TRIANGLES or vertex_count > MAX_VERTICES:
        raise LimitExceeded(
            f"the mesh has more than {MAX_TRIANGLES:,} triangles or {MAX_VERTICES:,} vertices; "
            "crop it to the pubic symphysis, or decimate it"
        )


def expand_ranges(starts: Integers, lengths: Integers, step: int = 1) -> NDArray[np.int64]:
    """Concatenate ranges: `starts` [10, 20] and `lengths` [2, 3] give [10, 11, 20, 21, 22]."""
    offsets = np.cumsum(lengths, dtype=np.int64) - lengths
    positions: NDArray[np.int64] = np.repeat(starts - step * offsets, lengths).astype(np.int64, copy=False)
    positions += np.arange(0, step * len(positions), step)
    return positions


def build_mesh_from_corners(corners: FloatArray) -> Mesh:
    """Weld `corners` (axis, corner, triangle), which repeat each vertex in every triangle, as STL does."""
    _require_faces(corners.shape[2])
    vertices, indices = _weld_vertices(corners.reshape(3, -1))
    return Mesh(vertices, indices.reshape(3, -1))


def build_mesh_from_indices(vertices: FloatArray, faces: Integers) -> Mesh:
    """Validate `faces`, drop unreferenced vertices, and weld those duplicated along texture seams."""
    _require_faces(faces.shape[1])
    if faces.min() < 0 or faces.max() >= vertices.shape[1]:
        raise build_corruption_error(f"a face refers to a vertex that is not among its {vertices.shape[1]:,}")
    mesh = remove_unused_vertices(vertices, np.ascontiguousarray(faces, dtype=np.int32))
    distinct, indices = _weld_vertices(mesh.vertices)
    return (
        mesh if distinct.shape == mesh.vertices.shape else Mesh(distinct, gather_indices(indices, mesh.faces))
    )


def remove_unused_vertices(vertices: FloatArray, faces: Indices) -> Mesh:
    used = np.zeros(vertices.shape[1], dtype=bool)
    for chunk in iter_chunks(faces.shape[1]):
        used[faces[:, chunk].astype(np.intp)] = True
    if used.all():
        return Mesh(vertices, faces)
    return Mesh(vertices.compress(used, axis=1), gather_indices(np.cumsum(used, dtype=np.int32) - 1, faces))


def gather_indices(table: Indices, keys: Indices) -> Indices:
    """Return `table[keys]` without the int64 copy of `keys` that NumPy indexing makes."""
    result = np.empty(keys.shape, dtype=np.int32)
    flat_keys, flat_result = keys.reshape(-1), result.reshape(-1)
    for chunk in iter_chunks(keys.size):
        table.take(flat_keys[chunk], out=flat_result[chunk], mode="wrap")
    return result


def _require_faces(triangle_count: int) -> None:
    if triangle_count == 0:
        raise InvalidInput(
            "the file has no faces (it is empty, a point cloud, or truncated); "
            "export the scan as a triangle mesh",
            code="no_faces",
        )


def _weld_vertices(points: FloatArray) -> tuple[FloatArray, Indices]:
    """Return the distinct columns of `points`, and each original column's index among them."""
    with np.errstate(invalid="ignore"):
        points += 0.0  # Turns -0.0 into 0.0, so that equal numbers have equal bits.
    representatives = find_duplicate_columns(points.view(f"u{points.itemsize}"))
    unique_indices = np.concatenate(
        [
            chunk.start
            + np.flatnonzero(representatives[chunk] == np.arange(chunk.start, chunk.stop, dtype=np.int32))
            for chunk in iter_chunks(len(representatives))
        ]
    )
    distinct = points.take(unique_indices, axis=1)
    if not np.isfinite(distinct).all():
        raise InvalidInput(
            "the mesh has non-finite coordinates (NaN or infinity); remove those vertices or export again",
            code="non_finite_coordinates",
        )
    if max(distinct.max(), -distinct.min()) > MAX_COORDINATE:
        raise build_corruption_error(f"it has coordinates beyond {MAX_COORDINATE:g}")
    indices = np.empty(len(representatives), dtype=np.int32)
    indices[unique_indices] = np.arange(len(unique_indices), dtype=np.int32)
    return distinct, gather_indices(indices, representatives)


@cache
def _get_hash_multipliers(attempt: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    odd: NDArray[Any] = np.random.default_rng(attempt).integers(256**dtype.itemsize, size=3, dtype=dtype) | 1
    return odd


def find_duplicate_columns(bits: NDArray[np.unsignedinteger[Any]], attempt: int = 0) -> Indices:
    """Return, for each column of `bits`, the index of one representative of all equal columns.

    Columns are written to a hash table, where the last write to a slot wins. Columns that differ from their
    slot's owner are retried with another hash function, so the result is exact and takes linear time.
    """
    count, width = bits.shape[1], 8 * bits.itemsize
    slot_bits = max(count.bit_length() - 1, 10)
    multipliers = _get_hash_multipliers(attempt, bits.dtype)
    table = np.empty(2**slot_bits, dtype=np.int32)
    representatives = np.empty(count, dtype=np.int32)
    for chunk in iter_chunks(count):
        hashes = bits[0, chunk] * multipliers[0]
        for axis in range(1, len(bits)):
            hashes ^= hashes >> (width // 2)
            hashes += bits[axis, chunk]
            hashes *= multipliers[axis]
        hashes >>= width - slot_bits
        representatives[chunk] = hashes
        table[hashes.astype(np.intp)] = np.arange(chunk.start, chunk.stop, dtype=np.int32)

    collided = [np.empty(0, np.intp)]
    for chunk in iter_chunks(count):
        representatives[chunk] = table.take(representatives[chunk], mode="wrap")
        slot_owners = representatives[chunk].astype(np.intp)
        differs = bits[0].take(slot_owners, mode="wrap") != bits[0, chunk]
        for axis in range(1, len(bits)):
            differs |= bits[axis].take(slot_owners, mode="wrap") != bits[axis, chunk]
        collided.append(chunk.start + np.flatnonzero(differs))
    retry_indices = np.concatenate(collided)
    if len(retry_indices):
        representatives[retry_indices] = retry_indices[
            find_duplicate_columns(bits.take(retry_indices, axis=1), attempt + 1)
        ]
    return representatives
