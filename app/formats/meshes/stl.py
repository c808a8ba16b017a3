"""A binary STL reader. Stored normals are ignored, because exporters often write zeros."""

import re
from pathlib import Path

import numpy as np

from app.formats.meshes.triangles import (
    MAX_TRIANGLES,
    Mesh,
    build_corruption_error,
    build_mesh_from_corners,
    build_truncation_error,
    check_counts,
    iter_chunks,
)

HEADER_BYTES = 84
FACET_DTYPE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
_MAX_PADDING_BYTES = 1024
_UNKNOWN_COUNT = 2**32 - 1
_CONTROL_BYTE = re.compile(rb"[\x00-\x08]")
_OTHER_FORMATS = (
    b"\xff\xd8\xff",
    b"\x89PNG",
    b"%PDF",
    b"Kaydara FBX",
    b"BLENDER",
    b"\x1f\x8b",
    b"II*\0",
    b"MM\0*",
)


def is_binary_stl_candidate(head: bytes, size: int) -> bool:
    if size < HEADER_BYTES or head.startswith(_OTHER_FORMATS) or not _CONTROL_BYTE.search(head, 80):
        return False
    declared = _read_declared_count(head)
    if declared == _UNKNOWN_COUNT:
        return (size - HEADER_BYTES) % FACET_DTYPE.itemsize == 0
    return declared <= MAX_TRIANGLES or declared == (size - HEADER_BYTES) // FACET_DTYPE.itemsize


def read_binary_stl(path: Path) -> Mesh:
    with path.open("rb") as file:
        count = _validate_triangle_count(file.read(HEADER_BYTES), path.stat().st_size)
        corners = np.empty((3, 3, count), dtype=np.float32)
        for chunk in iter_chunks(count, 2**13):
            corners[:, :, chunk] = np.fromfile(file, FACET_DTYPE, chunk.stop - chunk.start)["corners"].T
    return build_mesh_from_corners(corners)


def _read_declared_count(header: bytes) -> int:
    return int.from_bytes(header[80:HEADER_BYTES], "little")


def _validate_triangle_count(header: bytes, size: int) -> int:
    declared = _read_declared_count(header)
    actual, trailing_bytes = divmod(size - HEADER_BYTES, FACET_DTYPE.itemsize)
    if declared in (0, _UNKNOWN_COUNT) and trailing_bytes == 0:  # Streaming exporters leave the count open.
        declared = actual
    check_counts(declared)
    if actual < declared:
        raise build_truncation_error(f"its STL header declares {declared:,} triangles, but it has {actual:,}")
    extra_bytes = (actual - declared) * FACET_DTYPE.itemsize + trailing_bytes
    if extra_bytes > _MAX_PADDING_BYTES or (extra_bytes and not trailing_bytes):
        raise build_corruption_error(
            f"its STL header declares {declared:,} triangles, but its size fits {actual:,}"
        )
    return declared
