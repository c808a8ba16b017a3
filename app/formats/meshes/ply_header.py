"""The PLY header parser. A header declares elements, each a table of scalar and list properties."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from app.core.errors import UnreadableFile
from app.formats.meshes.triangles import build_corruption_error, build_truncation_error, check_counts

MAX_HEADER_BYTES = 2**16
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPES = {
    **{"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"},
    **{f"{sign}int{8 * size}": f"{sign or 'i'}{size}" for sign in ("", "u") for size in (1, 2, 4, 8)},
    **{"float": "f4", "double": "f8", "float32": "f4", "float64": "f8"},
}
STRIPS_ELEMENT = "tristrips"
AXES = ("x", "y", "z")
CORNERS_KEY = "vertex_indices"
COUNTS_KEY = "corner counts"
# The required properties of consecutive rows. Faces have concatenated index lists and `COUNTS_KEY`.
PlyColumns = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class PlyProperty:
    name: str
    dtype: np.dtype[Any]
    # The type of a list's length; None for a scalar.
    length_dtype: np.dtype[Any] | None = None


@dataclass(frozen=True)
class PlyElement:
    name: str
    rows: int
    properties: list[PlyProperty] = field(default_factory=list)

    @property
    def used_names(self) -> tuple[str, ...]:
        return {"vertex": AXES, "face": (CORNERS_KEY,), STRIPS_ELEMENT: (CORNERS_KEY,)}.get(self.name, ())

    def build_missing_rows_error(self, row_count: int) -> UnreadableFile:
        return build_truncation_error(
            f"its PLY header declares {self.rows:,} {self.name[:30]!r} rows, but it has {row_count:,}"
        )


def build_extra_rows_error() -> UnreadableFile:
    return build_corruption_error("it has more vertices or faces than its PLY header declares")


@dataclass(frozen=True)
class PlyHeader:
    is_text: bool
    size: int
    elements: list[PlyElement]


def parse_header(head: bytes) -> PlyHeader:
    # A binary body may start with a line-break byte, so the header's own line ending is matched first.
    end = re.search(rb"(\r?\n|\r)[ \t]*end_header[ \t]*(?:\1|\r?\n)", head)
    if end is None:
        raise build_truncation_error("its PLY header has no 'end_header'")
    encoding = ""
    elements: list[PlyElement] = []
    for line in head[: end.start()].lower().splitlines()[1:]:
        match line.decode("ascii", "replace").split():
            case ["format", name, *_] if name in _BYTE_ORDERS:
                encoding = name
            case ["element", name, rows] if rows.isdigit() and len(rows) < 19:
                elements.append(PlyElement(name, int(rows)))
            case ["property", *types, name] if elements and encoding:
                elements[-1].properties.append(_parse_property(name, types, _BYTE_ORDERS[encoding]))
            case ["format" | "element" | "property", *_] as tokens:
                raise build_corruption_error(f"its PLY header has the line {' '.join(tokens)[:60]!r}")
    elements = [element for element in elements if element.rows]
    for element in elements:
        _validate_element(element)
    if len({element.name for element in elements}) < len(elements):
        raise build_corruption_error("its PLY header declares an element twice")
    if {"face", STRIPS_ELEMENT} <= {element.name for element in elements}:
        raise build_corruption_error("it has both PLY faces and triangle strips")
    return PlyHeader(encoding == "ascii", end.end(), elements)


def _parse_property(name: str, types: list[str], byte_order: str) -> PlyProperty:
    match types:
        case [type_name] if type_name in _TYPES:
            return PlyProperty(name, np.dtype(byte_order + _TYPES[type_name]))
        case ["list", length, type_name] if type_name in _TYPES and _TYPES.get(length, "f")[0] != "f":
            name = CORNERS_KEY if name == "vertex_index" else name
            return PlyProperty(
                name, np.dtype(byte_order + _TYPES[type_name]), np.dtype(byte_order + _TYPES[length])
            )
    raise build_corruption_error(
        f"its PLY property {name[:30]!r} has the unknown type {' '.join(types)[:30]!r}"
    )


def _validate_element(element: PlyElement) -> None:
    check_counts(*((element.rows, 0) if element.name == "face" else (0, element.rows)))
    if not element.properties:
        raise build_corruption_error(f"its PLY element {element.name[:30]!r} has no properties")
    for name in element.used_names:
        matches = [prop for prop in element.properties if prop.name == name]
        if len(matches) != 1 or (matches[0].length_dtype is not None) != (name == CORNERS_KEY):
            raise build_corruption_error(f"its PLY element {element.name!r} needs one property {name!r}")
        if name == CORNERS_KEY and matches[0].dtype.kind == "f":
            raise build_corruption_error("its PLY faces have non-integer indices")
