"""Simulation of an office scan of a page."""

import io
from dataclasses import dataclass
from typing import Self

import cv2
from numpy.random import Generator
from PIL import Image

from app.synthetic.pages.canvas import MM_PER_INCH
from app.synthetic.pages.random_utils import Pixels, add_sensor_noise, draw_integer


@dataclass(frozen=True)
class ScannerSettings:
    """The defaults give a clean grayscale scan."""

    skew_degrees: float = 0.3
    noise: float = 1.5
    black: int = 15
    white: int = 250
    speck_count: int = 0
    has_punch_holes: bool = False
    # A vertical line caused by dust on the sheet feeder's glass.
    has_streak: bool = False
    has_dark_lid: bool = False
    is_one_bit: bool = False

    @classmethod
    def draw_random(cls, rng: Generator, difficulty: float = 0.5) -> Self:
        return cls(
            skew_degrees=rng.normal(0, 0.2 + 0.8 * difficulty),
            noise=rng.uniform(0.5, 2 + 3 * difficulty),
            black=draw_integer(rng, 0, round(30 + 60 * difficulty)),
            white=draw_integer(rng, 236, 262),
            speck_count=draw_integer(rng, 0, round(50 * difficulty)),
            has_punch_holes=rng.random() < 0.5 * difficulty,
            has_streak=rng.random() < 0.2 * difficulty,
            has_dark_lid=rng.random() < 0.3 * difficulty,
            is_one_bit=rng.random() < 0.4 * difficulty,
        )

    @property
    def suffix(self) -> str:
        return ".tif" if self.is_one_bit else ".jpg"


def simulate_scan(page: Pixels, dpi: float, rng: Generator, settings: ScannerSettings) -> bytes:
    """Return the grayscale `page` as a JPEG or, with `is_one_bit`, as a Group 4 TIFF."""
    height, width = page.shape
    px_per_mm, lid_tone = dpi / MM_PER_INCH, 35 if settings.has_dark_lid else 235
    page = page.copy()
    if settings.has_punch_holes and width > 120 * px_per_mm:
        for offset_mm in (-40, 40) if rng.random() < 0.6 else (-108, 0, 108):
            center = round(10 * px_per_mm), round(height / 2 + offset_mm * px_per_mm)
            cv2.circle(
                page, center, round(3 * px_per_mm), (draw_integer(rng, 20, 90),), cv2.FILLED, cv2.LINE_AA
            )
    for _ in range(settings.speck_count):
        center = draw_integer(rng, 0, width), draw_integer(rng, 0, height)
        cv2.circle(
            page,
            center,
            round(rng.uniform(0.05, 0.22) * px_per_mm),
            (draw_integer(rng, 40, 180),),
            cv2.FILLED,
        )
    transform: Pixels = cv2.getRotationMatrix2D((width / 2, height / 2), settings.skew_degrees, 1)
    transform[:, 2] += rng.normal(0, 0.7 * px_per_mm, 2)
    page = cv2.warpAffine(page, transform, (width, height), borderValue=(lid_tone,))
    if settings.has_streak:
        left = draw_integer(rng, 0, width - 2)
        page[:, left : left + 2] = page[:, left : left + 2] * rng.uniform(0.6, 0.85)
    page = cv2.GaussianBlur(page, (3, 3), rng.uniform(0.4, 0.7))
    page = cv2.convertScaleAbs(page, alpha=(settings.white - settings.black) / 255, beta=settings.black)
    page = add_sensor_noise(page, rng, settings.noise)
    file = io.BytesIO()
    if settings.is_one_bit:
        threshold = settings.black + rng.uniform(0.62, 0.72) * (settings.white - settings.black)
        Image.fromarray(page > threshold).save(file, "TIFF", compression="group4", dpi=(dpi, dpi))
    else:
        Image.fromarray(page).save(file, "JPEG", quality=draw_integer(rng, 70, 90), dpi=(dpi, dpi))
    return file.getvalue()
