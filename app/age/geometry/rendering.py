"""Render the aligned bone, with its face coloured by relief."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from app.age.geometry.facets import Facets
from app.age.geometry.pose import Pose, iter_facet_chunks
from app.age.geometry.surface import Surface
from app.formats.meshes.triangles import FloatArray

# The scale is fixed so that images are comparable. Blue to red is safe for colour-blind readers.
RELIEF_LIMIT_MM = 1.0
RELIEF_COLORS = ("#1f5fa8", "#7fb5dc", "#f6f2e8", "#f0a070", "#b5261e")
_BODY_COLOR = (196, 193, 187)
_CELL_MM = 0.25
_PIXELS_PER_CELL = 3
_MARGIN_MM = 1.5
_MIN_FACETS_PER_CELL = 4
_MAX_STRIDE = 5
_OCCLUSION_DEPTH_MM = 1.5
# The rows are image right, image down and towards the viewer, in the face's frame.
_VIEWS = {
    "face": ((-1, 0, 0), (0, 1, 0), (0, 0, 1)),
    "side": ((-1, 0, 0), (0, 0.5, -(0.75**0.5)), (0, 0.75**0.5, 0.5)),
}
_LIGHT_DIRECTION = (-0.5, -0.45, 0.74)


@dataclass(frozen=True)
class RenderedView:
    view: str
    png: bytes
    width_mm: float
    height_mm: float


class _Raster:
    """A point rasterizer: each cell averages the unoccluded facets whose centers fall in it."""

    def __init__(self, points: FloatArray) -> None:
        self._corner = points[:2].min(axis=1, keepdims=True) - _MARGIN_MM
        extent = np.ptp(points[:2], axis=1) + 2 * _MARGIN_MM
        self.columns, self.rows = np.ceil(extent / _CELL_MM).astype(int).tolist()
        depth = np.full(self.rows * self.columns, -1e3, dtype=np.float32)
        np.maximum.at(depth, self._compute_cell_indices(points), points[2])
        # Points are sparser than cells, so the depth buffer is dilated to close the gaps.
        self._depth = cv2.dilate(depth.reshape(self.rows, -1), np.ones((3, 3), dtype=np.uint8)).ravel()

    def _compute_cell_indices(self, points: FloatArray) -> NDArray[np.intp]:
        column, row = ((points[:2] - self._corner) / _CELL_MM).astype(np.intp)
        cells: NDArray[np.intp] = row.clip(0, self.rows - 1) * self.columns + column.clip(0, self.columns - 1)
        return cells

    def allocate_planes(self, count: int) -> FloatArray:
        return np.zeros((count, self.rows, self.columns), dtype=np.float32)

    def accumulate_points(
        self, planes: FloatArray, points: FloatArray, areas: FloatArray, channels: Sequence[FloatArray]
    ) -> None:
        """Add total area, visible area, and each channel weighted by visible area to `planes`."""
        cells = self._compute_cell_indices(points)
        weights = areas * np.where(points[2] > self._depth[cells] - _OCCLUSION_DEPTH_MM, np.float32(1), 1e-3)
        for plane, values in zip(
            planes, [areas, weights, *(weights * channel for channel in channels)], strict=True
        ):
            np.add.at(plane.reshape(-1), cells, values)


def render_bone(groups: Sequence[Facets], pose: Pose, surface: Surface) -> list[RenderedView]:
    """Render a frontal view and one from 60 degrees to the side, with the thicker end on the left."""
    return [
        _render_view(name, np.array(view, np.float32), groups, pose, surface) for name, view in _VIEWS.items()
    ]


def _render_view(
    name: str, view: FloatArray, groups: Sequence[Facets], pose: Pose, surface: Surface
) -> RenderedView:
    face = surface.face
    nodes = view @ face.transform_points(surface.points)
    raster = _Raster(nodes)
    shape_planes, face_planes = raster.allocate_planes(6), raster.allocate_planes(3)
    to_view = (view @ face.axes @ pose.axes * np.copysign(1, pose.outwardness)).astype(np.float32)
    for chunk in iter_facet_chunks(groups):
        centers, normals, areas = _subsample_facets(*chunk)
        local_points = face.transform_points(pose.transform_points(centers))
        raster.accumulate_points(
            shape_planes,
            view @ local_points,
            areas,
            [face.compute_relief_mm(local_points), *(to_view @ normals / areas)],
        )
    raster.accumulate_points(face_planes, nodes, surface.areas, [face.membership])

    area, weights, relief, *normal = _blur_planes(shape_planes, 0.8)
    _, face_weights, membership = _blur_planes(face_planes, 1.6)
    color = _shade_pixels(
        relief / weights.clip(1e-12), membership / face_weights.clip(1e-12), np.stack(normal, axis=-1)
    )
    size = (raster.columns * _PIXELS_PER_CELL, raster.rows * _PIXELS_PER_CELL)
    coverage = (cv2.resize(area, size, interpolation=cv2.INTER_CUBIC) / _CELL_MM**2 * 4 - 1).clip(0, 1)
    pixels = 255 + coverage[..., None] * (cv2.resize(color, size, interpolation=cv2.INTER_LINEAR) - 255)
    file = io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, "PNG", compress_level=1)
    return RenderedView(name, file.getvalue(), raster.columns * _CELL_MM, raster.rows * _CELL_MM)


def _subsample_facets(
    centers: FloatArray, normals: FloatArray, areas: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Subsample facets much smaller than a cell. An odd stride alternates between the halves of quads."""
    stride = min(int(_CELL_MM**2 / _MIN_FACETS_PER_CELL / areas.max()), _MAX_STRIDE) | 1
    return centers[:, ::stride], stride * normals[:, ::stride], stride * areas[::stride]


def _blur_planes(planes: FloatArray, deviation_cells: float) -> list[FloatArray]:
    return [
        np.asarray(cv2.GaussianBlur(plane, (0, 0), deviation_cells), dtype=np.float32) for plane in planes
    ]


def _shade_pixels(relief_mm: FloatArray, membership: FloatArray, normals: FloatArray) -> FloatArray:
    stops = np.linspace(-RELIEF_LIMIT_MM, RELIEF_LIMIT_MM, len(RELIEF_COLORS))
    palette = np.array([list(bytes.fromhex(color[1:])) for color in RELIEF_COLORS])
    tint = np.stack([np.interp(relief_mm, stops, channel) for channel in palette.T], axis=-1)
    opacity = (1.5 * membership[..., None]).clip(0, 1)
    facing = normals / np.linalg.norm(normals, axis=-1, keepdims=True).clip(1e-12)
    light = np.square((1 + facing @ _LIGHT_DIRECTION) / 2)
    shaded: FloatArray = (opacity * tint + (1 - opacity) * _BODY_COLOR) * (0.38 + 0.7 * light[..., None])
    return shaded.astype(np.float32)
