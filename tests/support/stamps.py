"""Mailroom marks for tests and benchmarks. They share no code and no font with those of network training."""

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

STAMP_DESIGNS = ("routing", "octagon", "dater", "label", "imprinter")
_PX_PER_MM = 12
_INK_COLORS = ((30, 50, 170), (190, 30, 40), (90, 40, 140), (35, 35, 35))


def _draw_design(design, color, rng):
    size_mm = {
        "routing": (55, 28),
        "octagon": (38, 38),
        "dater": (48, 20),
        "label": (50, 20),
        "imprinter": (95, 5),
    }
    width, height = (side * _PX_PER_MM for side in size_mm[design])
    image = Image.new("RGBA", (width, height), (255, 255, 255, 255) if design == "label" else (*color, 0))
    draw = ImageDraw.Draw(image)
    date = f"{rng.integers(1, 29):02} {rng.choice(['JAN', 'MAY', 'OCT'])} 20{rng.integers(20, 30)}"

    def write(text, y, size_mm):
        font = ImageFont.load_default(size_mm * _PX_PER_MM)
        draw.text((width / 2, y * height), text, color, font, "mm", stroke_width=int(size_mm > 4.5))

    if design == "routing":
        draw.rectangle((2, 2, width - 3, height - 3), outline=color, width=7)
        for y in (0.4, 0.72):
            draw.line((0, y * height, width, y * height), color, 4)
        write("RECEIVED", 0.21, 8)
        write(date, 0.56, 5)
        write("Accounts payable", 0.86, 3.5)
    elif design == "octagon":
        draw.regular_polygon((width / 2, height / 2, width / 2 - 2), 8, outline=color, width=8)
        write("MAIL ROOM", 0.3, 4)
        write("ENTERED", 0.5, 7)
        write(date, 0.7, 4)
    elif design == "dater":
        for y in (4, height - 5):
            draw.line((0, y, width, y), color, 8)
        write("EINGANG", 0.3, 8)
        write(date, 0.73, 5)
    elif design == "label":
        edges = 30 + np.cumsum(rng.integers(1, 4, 120) * 4)
        for left, right in edges[: np.searchsorted(edges, width - 30) // 2 * 2].reshape(-1, 2).tolist():
            draw.rectangle((left, 20, right - 1, 0.65 * height), color)
        write(f"DOC-{rng.integers(10**8):08}", 0.82, 4)
    else:
        write(
            f"{date}  {rng.integers(8, 18):02}:{rng.integers(60):02}  BATCH {rng.integers(10**6):06}",
            0.5,
            3.5,
        )
    return (
        image if design == "imprinter" else image.rotate(rng.uniform(-15, 15), Image.Resampling.BICUBIC, True)
    )


def add_stamp(page, design, rng):
    """`page` in RGB, with a mark at a random position, or an imprinter line along the bottom edge."""
    page = cv2.cvtColor(page, cv2.COLOR_GRAY2RGB) if page.ndim == 2 else page.copy()
    height, width = page.shape[:2]
    px_per_mm = (height * width / (210 * 297)) ** 0.5
    color = _INK_COLORS[-1 if design in ("label", "imprinter") else rng.integers(len(_INK_COLORS))]
    scale = px_per_mm / _PX_PER_MM
    mark = cv2.resize(
        np.asarray(_draw_design(design, color, rng)), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA
    )
    x, y = (int(rng.uniform(0.05, 0.95) * free) for free in (width - mark.shape[1], height - len(mark)))
    if design == "imprinter":
        y = height - round(11 * px_per_mm)
    region, opacity = page[y : y + len(mark), x : x + mark.shape[1]], mark[..., 3:] / 255
    # A label covers the print, while ink only darkens it.
    top_layer = mark[..., :3] if design == "label" else region * (mark[..., :3] / 255)
    region[:] = region + opacity * (top_layer - region.astype(float))
    return page
