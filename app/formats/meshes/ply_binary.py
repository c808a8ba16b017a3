"""A reader for the body of a binary PLY file in either byte order."""

from collections.abc import Iterator
from typing import Any, BinaryIO, Literal

import numpy as np
from numpy.typing import NDArray

from app.formats.meshes.ply_header import (
    CORNERS_KEY,
    COUNTS_KEY,
    STRIPS_ELEMENT,
    PlyColumns,
    PlyElement,
    build_extra_rows_error,
)
from app.formats.meshes.triangles import Integers, expand_ranges

_BLOCK_BYTES = 2**20


def read_binary_body(file: BinaryIO, elements: list[PlyElement]) -> Iterator[PlyColumns]:
    for element in elements:
        rows_read = 0
        while rows_read < element.rows:
            # A single row of strips may hold the whole mesh.
            start, block = file.tell(), file.read(-1 if element.name == STRIPS_ELEMENT else _BLOCK_BYTES)
            limit = element.rows - rows_read
            rows, size, columns = _read_fixed_size_rows(block, element, limit) or _read_variable_size_rows(
                block, element, limit
            )
            if rows == 0:
                raise element.build_missing_rows_error(rows_read)
            yield columns
            file.seek(start + size)
            rows_read += rows
    # Padding, or trailing bytes too few for a row, are accepted.
    trailer = file.read(_BLOCK_BYTES)
    if elements and trailer.strip(b"\0\x1a \r\n") and _locate_values(trailer, elements[-1], 1)[1]:
        raise build_extra_rows_error()


def _read_fixed_size_rows(
    block: bytes, element: PlyElement, limit: int
) -> tuple[int, int, PlyColumns] | None:
    """Read the rows as one strided array. Return None if a list's length differs from the first row's."""
    locations, stride = _locate_values(block, element, 1)
    if not len(locations):
        return None
    rows = min(limit, len(block) // stride)
    columns: PlyColumns = {}
    for prop, (offset, length) in zip(element.properties, locations[0].tolist(), strict=True):
        if prop.length_dtype is not None:
            length_offset = offset - prop.length_dtype.itemsize
            if (np.ndarray(rows, prop.length_dtype, block, length_offset, stride) != length).any():
                return None
        if prop.name in element.used_names:
            # Copying whole rows is several times faster than copying single values.
            lists = np.ndarray(rows, f"V{length * prop.dtype.itemsize}", block, offset, stride)
            values = np.frombuffer(lists.tobytes(), prop.dtype)
            columns |= _build_columns(prop.name, values, np.full(rows, length))
    return rows, rows * stride, columns


def _read_variable_size_rows(block: bytes, element: PlyElement, limit: int) -> tuple[int, int, PlyColumns]:
    locations, size = _locate_values(block, element, limit)
    columns: PlyColumns = {}
    for prop, (offsets, lengths) in zip(element.properties, locations.transpose(1, 2, 0), strict=True):
        if prop.name in element.used_names and len(locations):
            width = prop.dtype.itemsize
            byte_view = np.ndarray(max(len(block) - width + 1, 0), prop.dtype, block, strides=1)
            values = byte_view[expand_ranges(offsets, lengths, width)]
            columns |= _build_columns(prop.name, values, lengths)
    return len(locations), size, columns


def _build_columns(name: str, values: NDArray[Any], lengths: Integers) -> PlyColumns:
    if name != CORNERS_KEY:
        return {name: values}
    # Clipping keeps an index above 32 bits out of range, where a cast would wrap around.
    corners = values if values.itemsize <= 4 else values.astype(np.int64).clip(-1, 2**31 - 1)
    return {CORNERS_KEY: corners.astype(np.int32, copy=False), COUNTS_KEY: lengths}


def _locate_values(block: bytes, element: PlyElement, limit: int) -> tuple[NDArray[np.int64], int]:
    """Return the offset and length (rows, properties, 2) of each value in complete rows, and their size."""
    layout: list[tuple[int, int, Literal["big", "little"]]] = [
        (prop.dtype.itemsize, 0, "little")
        if prop.length_dtype is None
        else (
            prop.dtype.itemsize,
            prop.length_dtype.itemsize,
            "big" if ">" in prop.length_dtype.str else "little",
        )
        for prop in element.properties
    ]
    locations: list[int] = []
    rows = size = 0
    while rows < limit:
        offset = size
        for width, length_width, order in layout:
            length = int.from_bytes(block[offset : offset + length_width], order) if length_width else 1
            locations += (offset + length_width, length)
            offset += length_width + length * width
        if offset > len(block):
            break
        rows, size = rows + 1, offset
    return np.array(locations[: rows * len(layout) * 2], dtype=np.int64).reshape(rows, len(layout), 2), size
