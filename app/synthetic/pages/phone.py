"""Simulation of a phone photo of a page."""

from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np
from numpy.random import Generator

from app.formats.images.grayscale import Size, fit_size
from app.synthetic.pages import paper, scene
from app.synthetic.pages.random_utils import Pixels, add_sensor_noise, choose_item, draw_integer

_HEIGHT_MAP_CELLS = 360
_MAP_CELLS = 500
_INVERSION_STEPS = 10
# Scanning apps crop to the sheet and rectify it.
_SCANNING_APP_FRACTION = 0.2


@dataclass(frozen=True)
class PhotoSettings:
    """Capture conditions. Strengths range from 0 to 1; the defaults give a clean photo of a flat sheet."""

    long_side: int = 2000
    rotation_degrees: float = 3
    tilt_degrees: float = 6
    # The margin around the sheet as a fraction of its size. A negative value crops the sheet.
    margin: float = 0.06
    folds: int = 0
    curl: float = 0
    crumple: float = 0
    shadow: float = 0
    glare: float = 0
    color_cast: float = 0.2
    has_thumb: bool = False
    # The standard deviation of defocus and the length of camera shake, in pixels.
    blur_px: float = 0.6
    shake_px: float = 0
    noise: float = 2
    jpeg_quality: int = 88

    @classmethod
    def draw_random(cls, rng: Generator, difficulty: float = 0.5) -> Self:
        """Draw settings for a `difficulty` from 0 (clean) to 1 (barely legible)."""

        def draw_strength(probability: float) -> float:
            return (
                rng.uniform(0.3, 1)
                * min(1, 1.4 * difficulty)
                * (rng.random() < probability * (0.5 + difficulty))
            )

        quarter_turns = choose_item(rng, (0, 0, 0, 1, 2, 3))
        settings = cls(
            long_side=draw_integer(rng, round(2000 - 800 * difficulty), 2600),
            rotation_degrees=90 * quarter_turns
            + rng.normal(0, 4)
            + 45 * draw_strength(0.3) * choose_item(rng, (-1, 1)),
            tilt_degrees=rng.uniform(0, 8 + 27 * difficulty),
            margin=rng.uniform(0, 0.06 + 0.14 * difficulty),
            folds=draw_integer(rng, 1, 2) if draw_strength(0.4) else 0,
            curl=draw_strength(0.4),
            crumple=draw_strength(0.3),
            shadow=draw_strength(0.5),
            glare=draw_strength(0.25),
            color_cast=rng.uniform(0, 0.3) + 0.7 * draw_strength(0.4),
            has_thumb=draw_strength(0.2) > 0,
            blur_px=rng.uniform(0.4, 0.7 + 0.7 * difficulty),
            shake_px=4 * draw_strength(0.2),
            noise=rng.uniform(1, 2 + 4 * difficulty),
            jpeg_quality=draw_integer(rng, round(85 - 30 * difficulty), 94),
        )
        if rng.random() < _SCANNING_APP_FRACTION:
            return replace(
                settings, rotation_degrees=90 * quarter_turns, tilt_degrees=rng.uniform(0, 2), margin=0
            )
        return settings


def simulate_photo(page: Pixels, rng: Generator, settings: PhotoSettings | None = None) -> bytes:
    """Return a JPEG of the grayscale or BGR `page`. `settings` defaults to a draw at difficulty 0.5."""
    settings = settings or PhotoSettings.draw_random(rng)
    cells = fit_size((page.shape[1], page.shape[0]), _HEIGHT_MAP_CELLS)
    height = paper.generate_height_map(
        rng, cells, folds=settings.folds, curl=settings.curl, crumple=settings.crumple
    )
    projected_cells, size = _project_surface(paper.compute_surface_points(height), rng, settings)
    outline = projected_cells[[0, 0, -1, -1], [0, -1, -1, 0]]
    page_px = np.sqrt(cv2.contourArea(outline) / (cells[0] * cells[1])) * _HEIGHT_MAP_CELLS
    sheet = _apply_shading(page, paper.compute_shading(height, rng), round(1.25 * page_px), rng)

    cell_x, cell_y = _invert_projection(projected_cells, size)
    pixel_x = cv2.resize((cell_x + 0.5) * (sheet.shape[1] / cells[0]) - 0.5, size)
    pixel_y = cv2.resize((cell_y + 0.5) * (sheet.shape[0] / cells[1]) - 0.5, size)
    photo = scene.generate_background(rng, size)
    cv2.remap(sheet, pixel_x, pixel_y, cv2.INTER_LINEAR, photo, cv2.BORDER_TRANSPARENT)
    if settings.has_thumb:
        scene.add_thumb(photo, page, projected_cells, rng)

    photo = scene.apply_lighting(
        photo, rng, shadow=settings.shadow, glare=settings.glare, color_cast=settings.color_cast
    )
    photo = add_sensor_noise(_apply_blur(photo, rng, settings), rng, settings.noise)
    return cv2.imencode(".jpg", photo, [cv2.IMWRITE_JPEG_QUALITY, settings.jpeg_quality])[1].tobytes()


def _apply_shading(page: Pixels, shading: Pixels, long_side: int, rng: Generator) -> Pixels:
    """Return `page` in BGR, multiplied by `shading` and reduced to at most `long_side` pixels."""
    size = fit_size((page.shape[1], page.shape[0]), min(long_side, max(page.shape)))
    page = cv2.resize(page, size, interpolation=cv2.INTER_AREA)
    sheet = page if page.ndim == 3 else cv2.cvtColor(page, cv2.COLOR_GRAY2BGR)
    # A camera raises the black level.
    black = draw_integer(rng, 10, 45)
    sheet = cv2.convertScaleAbs(sheet, alpha=(245 - black) / 255, beta=black)
    gain = cv2.cvtColor(cv2.resize(cv2.convertScaleAbs(shading, alpha=180), size), cv2.COLOR_GRAY2BGR)
    return cv2.multiply(sheet, gain, scale=1 / 180 / max(1, float(np.quantile(shading, 0.98))))


def _project_surface(surface: Pixels, rng: Generator, settings: PhotoSettings) -> tuple[Pixels, Size]:
    """Return each cell's pixel position under a pinhole camera, and the size of the enclosing frame."""
    azimuth = rng.uniform(0, 2 * np.pi)
    tilt = cv2.Rodrigues(np.radians(settings.tilt_degrees) * np.array([np.cos(azimuth), np.sin(azimuth), 0]))[
        0
    ]
    rotation = cv2.Rodrigues(np.array([0, 0, np.radians(settings.rotation_degrees)]))[0]
    points = cv2.transform(surface, rotation @ tilt)
    projected = points[..., :2] / (rng.uniform(1.1, 1.7) - points[..., 2:])
    low, high = projected.min((0, 1)), projected.max((0, 1))
    frame = (high - low) * (1 + 2 * settings.margin)
    frame = np.maximum(frame, 0.75 * frame.max()) if settings.margin > 0.03 else frame
    scale = settings.long_side / frame.max()
    width, height = np.round(frame * scale).astype(int).tolist()
    return ((projected - (low + high - frame) / 2) * scale).astype(np.float32), (width, height)


def _invert_projection(projected_cells: Pixels, size: Size) -> tuple[Pixels, Pixels]:
    """Map a coarse grid of photo pixels to sheet cells: a homography, refined by fixed-point iteration."""
    rows, columns = projected_cells.shape[:2]
    cells = np.dstack(np.meshgrid(np.arange(columns), np.arange(rows))).astype(np.float32)
    homography, _ = cv2.findHomography(
        projected_cells[::20, ::10].reshape(-1, 2), cells[::20, ::10].reshape(-1, 2)
    )
    offset = cv2.perspectiveTransform(projected_cells, homography) - cells
    coarse = fit_size(size, _MAP_CELLS)
    axes = ((np.arange(count) + 0.5) * side / count - 0.5 for count, side in zip(coarse, size, strict=True))
    flat = cv2.perspectiveTransform(np.dstack(np.meshgrid(*axes)).astype(np.float32), homography)
    x, y = cv2.split(flat)
    for _ in range(_INVERSION_STEPS):
        x, y = cv2.split(flat - cv2.remap(offset, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE))
    return x, y


def _apply_blur(photo: Pixels, rng: Generator, settings: PhotoSettings) -> Pixels:
    if settings.shake_px >= 1:
        radius = int(settings.shake_px) // 2 + 1
        angle = rng.uniform(0, np.pi)
        path = np.linspace(-0.5, 0.5, 32) * settings.shake_px
        edges = np.arange(-radius, radius + 2) - 0.5
        kernel = np.histogram2d(path * np.sin(angle), path * np.cos(angle), (edges, edges))[0]
        photo = cv2.filter2D(photo, -1, kernel / kernel.sum())
    return cv2.GaussianBlur(photo, (0, 0), settings.blur_px) if settings.blur_px else photo
