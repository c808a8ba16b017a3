"""The surroundings of a photographed sheet: background, lighting and an occluding thumb."""

import cv2
import numpy as np
from numpy.random import Generator

from app.formats.images.grayscale import Size, fit_size
from app.synthetic.pages.paper import build_coordinate_grid
from app.synthetic.pages.random_utils import Pixels, choose_item, draw_integer, generate_smooth_noise

# Blue, green, red
_BACKGROUND_COLORS = (
    (60, 105, 160),
    (40, 60, 95),
    (85, 85, 85),
    (30, 30, 32),
    (205, 210, 215),
    (120, 90, 60),
)
_COLOR_CASTS = ((1, 0.88, 0.72), (0.68, 0.87, 1), (1, 0.62, 0.9), (0.85, 1, 0.88))
_SKIN_COLORS = ((140, 165, 220), (100, 135, 190), (60, 85, 130))
_THUMB_WIDTH = 0.06  # of the page's longer side


def generate_background(rng: Generator, size: Size) -> Pixels:
    """Return a BGR texture of wood, stone or cloth with up to three seams."""
    reduced_size = fit_size(size, 700)
    streaks = cv2.resize(rng.standard_normal((draw_integer(rng, 60, 250), 5), np.float32), reduced_size)
    texture = 1 + rng.uniform(0, 0.12) * streaks + 0.06 * generate_smooth_noise(rng, reduced_size, 9)
    texture += rng.uniform(0.01, 0.09) * generate_smooth_noise(rng, reduced_size, draw_integer(rng, 80, 400))
    for _ in range(draw_integer(rng, 0, 3)):
        left, right = draw_integer(rng, 0, reduced_size[1]), draw_integer(rng, 0, reduced_size[1])
        cv2.line(texture, (0, left), (reduced_size[0], right), (0.55,), draw_integer(rng, 1, 3))
    color = cv2.merge(
        [cv2.convertScaleAbs(texture, alpha=channel) for channel in choose_item(rng, _BACKGROUND_COLORS)]
    )
    background: Pixels = cv2.resize(color, size)
    return background


def apply_lighting(
    photo: Pixels, rng: Generator, *, shadow: float, glare: float, color_cast: float
) -> Pixels:
    """Apply uneven illumination. `shadow`, `glare` and `color_cast` range from 0 to 1."""
    size = photo.shape[1], photo.shape[0]
    reduced_size = fit_size(size, 400)
    x, y = build_coordinate_grid(reduced_size)
    light = 1 + 0.05 * generate_smooth_noise(rng, reduced_size, 2) - rng.uniform(0, 0.4) * (x**2 + y**2)
    if shadow:
        azimuth = rng.uniform(0, 2 * np.pi)
        depth = x * np.cos(azimuth) + y * np.sin(azimuth) - rng.uniform(-0.1, 0.3)
        depth += rng.uniform(0, 0.12) * generate_smooth_noise(rng, reduced_size, 3)
        light *= 1 - 0.65 * shadow * (0.5 + 0.5 * np.tanh(depth / 10 ** rng.uniform(-2.4, -1.1)))
    # The camera exposes for the bright parts of the sheet.
    brightness = cv2.cvtColor(cv2.resize(photo, reduced_size), cv2.COLOR_BGR2GRAY) * light
    light *= rng.uniform(190, 250) / max(150, float(np.quantile(brightness, 0.93)))
    spot_x, spot_y = rng.uniform(-0.25, 0.25, 2)
    glare_map = 0.6 * glare * np.exp(-((x - spot_x) ** 2 + (y - spot_y) ** 2) / rng.uniform(0.06, 0.18) ** 2)
    tint = 1 + color_cast * (np.array(choose_item(rng, _COLOR_CASTS)) - 1)
    gain = cv2.merge([cv2.convertScaleAbs(light * (1 - glare_map), alpha=150 * channel) for channel in tint])
    glare_image = cv2.cvtColor(
        cv2.resize(cv2.convertScaleAbs(glare_map, alpha=255), size), cv2.COLOR_GRAY2BGR
    )
    return cv2.add(cv2.multiply(photo, cv2.resize(gain, size), scale=1 / 150), glare_image)


def add_thumb(photo: Pixels, page: Pixels, projected_cells: Pixels, rng: Generator) -> None:
    """Draw a thumb on an ink-free part of the margin. `projected_cells` maps sheet cells to pixels."""
    rows, columns = projected_cells.shape[:2]
    gray = page if page.ndim == 2 else cv2.cvtColor(page, cv2.COLOR_BGR2GRAY)
    is_ink = (gray < 0.7 * np.median(gray[::8, ::8])).astype(np.float32)
    ink = cv2.resize(is_ink, (columns, rows), interpolation=cv2.INTER_AREA)
    radius = round(_THUMB_WIDTH / 2 * max(rows, columns))
    for _ in range(12):
        row, column = draw_integer(rng, rows // 5, 4 * rows // 5), draw_integer(rng, 1, radius)
        side = choose_item(rng, (1, -1))
        if not ink[max(0, row - radius - 3) : row + radius + 4, ::side][:, : column + radius + 3].any():
            break
    else:
        return
    tip = projected_cells[row, ::side][column]
    outwards = (projected_cells[row, ::side][0] - tip) / column * radius
    root = tip + 40 * outwards + rng.normal(0, 8) * outwards[::-1] * (1, -1)
    width = round(2 * float(np.linalg.norm(outwards)))
    mask = np.zeros(photo.shape[:2], np.uint8)
    cv2.line(mask, tip.astype(int).tolist(), root.astype(int).tolist(), (255,), max(1, width))
    roundness = cv2.blur(mask, (width // 2 + 1,) * 2)[mask > 0, None] / 255
    photo[mask > 0] = np.array(choose_item(rng, _SKIN_COLORS)) * (0.4 + 0.6 * roundness)
