"""Crops of dense text for the reader, each of shape (4, CROP_PX, CROP_PX).

The channels are the gray image, the standard image of a real pair, the class of each pixel, and its nearness
to a character's center. A real crop has the class `UNLABELED`: the reader labels it from the standard image.
"""

from dataclasses import replace
from pathlib import Path
from string import ascii_letters, digits

import cv2
import numpy as np
from numpy.random import Generator

from tools.matcher_training.glyphs import (
    CYRILLIC,
    EM_PX,
    PUNCTUATION,
    TextStyle,
    choose,
    generate_noise,
    sample_log_uniform,
)
from tools.matcher_training.labels import Array
from tools.matcher_training.real_pages import RealPair

CROP_PX, PAGE_PX = 64, 256
# Characters that differ only in their size or their script share a class.
_HOMOGLYPHS = (
    *("0Oo\u043e\u041e", "1", "2", "3\u0437\u0417", "4", "5", "6", "7", "8", "9", "Il"),
    *("Cc\u0441\u0421", "Pp\u0440\u0420", "Ss", "Uu", "Vv", "Ww", "Xx\u0445\u0425", "Zz", "y\u0443\u0423"),
    *("a\u0430", "e\u0435", "A\u0410", "B\u0412\u0432", "E\u0415", "H\u041d\u043d", "Kk\u041a\u043a"),
    *("M\u041c\u043c", "T\u0422\u0442", ".,"),
)
_CLASSES = [
    *_HOMOGLYPHS,
    *(
        character + character.upper() * (character in CYRILLIC)
        for character in ascii_letters + CYRILLIC + PUNCTUATION
        if not any(character in group for group in _HOMOGLYPHS)
    ),
]
# Classes 2 to 11 are the digits.
BLANK, UNKNOWN_CHARACTER, UNLABELED = 0, 1, 255
CLASS_COUNT = 2 + len(_CLASSES)
_CLASS_INDICES = {" ": BLANK} | {
    character: index for index, group in enumerate(_CLASSES, 2) for character in group
}


def _render_line(style: TextStyle, text: str, rng: Generator) -> Array:
    """(height, width, 3): the ink, the class and the nearness to a character's center."""
    ink = style.render(text, rng)[..., 0]
    edges = style.locate_characters(text)
    positions = np.interp(np.arange(ink.shape[1]) + 0.5, edges, np.arange(len(edges)))
    indices, fractions = np.divmod(positions, 1)
    classes = np.array([_CLASS_INDICES.get(character, UNKNOWN_CHARACTER) for character in text + " "])
    classes = classes[indices.astype(int)] * (positions > 0)
    heights = 1 - np.abs((np.arange(len(ink)) + 0.5) / style.size_px - 0.66) / 0.42
    nearness = np.outer(heights.clip(0), (1 - np.abs(2 * fractions - 1)) * (classes > 0))
    return np.dstack([ink, np.outer(heights > 0, classes), 255 * nearness**0.5]).astype(np.float32)


def _render_page(fonts: Path, size_px: float, rng: Generator) -> Array:
    """As `_render_line`, with lines of several fonts and with rules."""
    page, y = np.zeros((2 * PAGE_PX, PAGE_PX, 3), np.float32), 0
    while y < PAGE_PX:
        style = TextStyle.sample(fonts, size_px * rng.uniform(0.9, 1.15), rng, rng.random() < 0.02)
        style = replace(style, spacing_px=style.spacing_px / 2)
        length = int(EM_PX * PAGE_PX / style.size_px / 20)
        text = style.generate_text(rng, length, choose(rng, (0.2, 0.6)))
        if style.alphabet.isascii() and rng.random() < 0.15:
            text = " ".join(choose(rng, (*digits, "  ")) for _ in range(length // 2))
        line = _render_line(style, text, rng)[:, :PAGE_PX]
        region = page[y : y + len(line), : line.shape[1]]
        np.maximum(region, line, out=region)
        y += int(style.size_px * rng.uniform(1, 1.5))
        if rng.random() < 0.15:
            page[y + 2 : y + rng.integers(3, 5), :, 0] = rng.uniform(0.3, 1)
    if rng.random() < 0.04:
        page[..., 1] = page[..., 1].clip(max=UNKNOWN_CHARACTER)
        return np.ascontiguousarray(np.rot90(page[:PAGE_PX], rng.integers(1, 4)))
    return page[:PAGE_PX]


def _degrade_ink(ink: Array, size_px: float, rng: Generator) -> Array:
    """A gray capture of `ink`. It needs a tenth of the time of `capture.simulate_capture`."""

    def sample_noise(period_px: float) -> Array:
        return generate_noise(rng, ink.shape, period_px)

    severity = rng.random() ** 0.7
    y, x = np.indices(ink.shape, np.float32)
    y, x = (axis + rng.uniform(0, 1.3) * severity * sample_noise(rng.uniform(12, 40)) for axis in (y, x))
    ink = cv2.remap(ink, x, y, cv2.INTER_LINEAR)
    ink = ink * (1 - rng.uniform(0, 0.25) * severity * (1 + sample_noise(choose(rng, (2, 12))))).clip(0.1, 1)
    image = (1 - rng.uniform(0.4, 0.97) * ink) * np.exp(rng.uniform(0, 0.08) * sample_noise(50))
    shadows = np.tanh(rng.uniform(1, 8) * sample_noise(40)) * sample_noise(30).clip(0)
    image *= np.exp(sample_log_uniform(rng, 0.01, 0.3) * severity * shadows)
    # The optics blur linear light, which makes strokes bolder or thinner.
    gamma = rng.lognormal(-0.2, 0.5)
    sigma_x, sigma_y = 0.2 + severity * 0.065 * size_px * rng.uniform(0.4, 1.2, 2)
    image = cv2.GaussianBlur(image**gamma, (0, 0), sigma_x, sigmaY=sigma_y) ** (1 / gamma)
    scales = (np.interp(severity, (0, 1), (28, 9.5)) / size_px * rng.uniform(0.8, 1.3, 2)).clip(max=1)
    image = cv2.resize(image, None, fx=scales[0], fy=scales[1])
    image += sample_log_uniform(rng, 0.004, 0.04) * severity * rng.standard_normal(image.shape, np.float32)
    image += choose(rng, (0, 1)) * rng.uniform(0, 1.5) * (image - cv2.GaussianBlur(image, (0, 0), 1.5))
    encoded = cv2.imencode(
        ".jpg",
        cv2.convertScaleAbs(image.clip(0), alpha=200),
        [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(50, 98))],
    )[1]
    image = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE))
    image = cv2.resize(image, ink.shape, interpolation=choose(rng, (cv2.INTER_LINEAR, cv2.INTER_CUBIC)))
    return 255 - image if rng.random() < 0.05 else image


def generate_text_crops(fonts: Path, rng: Generator) -> Array:
    size_px = sample_log_uniform(rng, 12, 32 if rng.random() < 0.9 else 56)
    matrix = np.eye(2) + rng.normal(0, 0.06, (2, 2)) * rng.random()
    matrix = np.column_stack([matrix, (np.eye(2) - matrix).sum(axis=1) * PAGE_PX / 2])
    page = _render_page(fonts, size_px, rng)
    ink = cv2.warpAffine(page[..., 0], matrix, (PAGE_PX, PAGE_PX))
    labels = cv2.warpAffine(page[..., 1:].astype(np.uint8), matrix, ink.shape, flags=cv2.INTER_NEAREST)
    image = _degrade_ink(ink, size_px, rng)
    tiles = np.dstack([image, image, labels]).reshape(PAGE_PX // CROP_PX, CROP_PX, -1, CROP_PX, 4)
    return tiles.transpose(0, 2, 4, 1, 3).reshape(-1, 4, CROP_PX, CROP_PX)


def crop_real_text(pair: RealPair, count: int, rng: Generator) -> Array:
    is_known = cv2.erode(np.uint8(pair.is_aligned[::4, ::4]), np.ones((17, 17), np.uint8)) > 0
    centers = 4 * np.argwhere(pair.glyphs.is_ink[::4, ::4] & is_known)
    images = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (pair.mobile, pair.standard)]
    crops = np.full((count if len(centers) else 0, 4, CROP_PX, CROP_PX), UNLABELED, np.uint8)
    for crop in crops:
        linear = (np.eye(2) + rng.normal(0, 0.05, (2, 2))) * sample_log_uniform(rng, 0.85, 1.4)
        matrix = np.column_stack([linear, choose(rng, centers)[::-1] - linear.sum(axis=1) * CROP_PX / 2])
        for channel, image in enumerate(images):
            crop[channel] = cv2.warpAffine(
                image, matrix, (CROP_PX, CROP_PX), flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
            )
    return crops
