"""Random text in many fonts and scripts, rendered as float32 ink coverage between 0 and 1."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from string import ascii_lowercase, ascii_uppercase, digits
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont

from tools.matcher_training.labels import Array

EM_PX, ORIGIN_PX = 40, 8
LINE_HEIGHT_PX = 54
PUNCTUATION = ".,-/:$%#()+"
LATIN = ascii_lowercase + "eeaaoinrstl"
CYRILLIC = "".join(map(chr, range(0x430, 0x450)))
# Alphabets of the fonts whose file name contains the key.
SCRIPTS = {
    "Arabic": "".join(map(chr, range(0xFE8F, 0xFEF4))),
    "Hebrew": "".join(map(chr, range(0x5D0, 0x5EB))),
    "Devanagari": "".join(map(chr, range(0x915, 0x939))),
    "Thai": "".join(map(chr, range(0xE01, 0xE2F))),
    "Fallback": "".join(map(chr, range(0x4E00, 0x9F00, 53))),
}
SIMILAR_CHARACTERS = ("0689", "358", "56", "17", "27", "49", "08", "ceo", "nhu", "EF", "CGO", "PRB", "ao")


def choose(rng: Generator, options: Any) -> Any:
    return options[rng.integers(len(options))]


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def generate_noise(rng: Generator, shape: tuple[int, ...], period_px: float) -> Array:
    """Smooth noise of about unit variance, with features of size `period_px`."""
    grid = rng.standard_normal([int(side / period_px) + 2 for side in shape[:2]], np.float32)
    return cv2.resize(grid, shape[1::-1], interpolation=cv2.INTER_CUBIC)


@cache
def list_fonts(directory: Path) -> list[Path]:
    return sorted(directory.rglob("*.[ot]tf"))


@cache
def _load_font(path: Path) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, EM_PX, layout_engine=ImageFont.Layout.BASIC)


@cache
def render_glyph(path: Path, character: str) -> tuple[Array, float]:
    """The uint8 bitmap, whose origin is at x = `ORIGIN_PX`, and the advance in pixels."""
    font = _load_font(path)
    advance = max(font.getlength(character), 4)
    image = Image.new("L", (int(advance) + 18, LINE_HEIGHT_PX))
    ImageDraw.Draw(image).text((ORIGIN_PX, EM_PX), character, 255, font, "ls")
    return np.asarray(image), advance


@cache
def _list_alphabets(path: Path) -> list[str]:
    if scripts := [alphabet for name, alphabet in SCRIPTS.items() if name in path.name]:
        return scripts
    first, second = (render_glyph(path, letter)[0] for letter in CYRILLIC[:2])
    has_cyrillic = not np.array_equal(first, second)
    latin = [LATIN, LATIN, ascii_uppercase]
    return [*latin, CYRILLIC, CYRILLIC + CYRILLIC.upper()[:12]] if has_cyrillic else latin


@dataclass(frozen=True)
class TextStyle:
    font: Path
    size_px: float
    alphabet: str
    stretch: float = 1
    spacing_px: float = 0
    is_handwritten: bool = False
    is_dot_matrix: bool = False

    @classmethod
    def sample(cls, fonts: Path, size_px: float, rng: Generator, is_handwritten: bool = False) -> TextStyle:
        font = choose(rng, list_fonts(fonts / ("handwriting" if is_handwritten else "print")))
        return cls(
            font,
            size_px,
            choose(rng, _list_alphabets(font)),
            stretch=rng.uniform(0.65, 1.2) if rng.random() < 0.25 else 1,
            spacing_px=rng.uniform(-1, 6) if rng.random() < 0.25 else 0,
            is_handwritten=is_handwritten,
            is_dot_matrix=not is_handwritten and size_px > 16 and rng.random() < 0.04,
        )

    def generate_text(self, rng: Generator, length: int, number_fraction: float) -> str:
        has_digits = self.alphabet not in SCRIPTS.values()
        text = ""
        while len(text) < length:
            is_number = has_digits and rng.random() < number_fraction
            alphabet = digits * 5 + "000001..,-/" + PUNCTUATION if is_number else self.alphabet
            word = "".join(alphabet[index] for index in rng.integers(len(alphabet), size=rng.integers(1, 10)))
            text += (word.capitalize() if rng.random() < 0.2 else word) + " "
        return text[:length].strip()

    def replace_character(self, character: str, rng: Generator) -> str:
        """Another character of about the same width, or a space."""
        if rng.random() < 0.1:
            return " "
        groups = [group for group in SIMILAR_CHARACTERS if character in group]
        alphabet = digits if character in digits + PUNCTUATION else self.alphabet
        if groups and rng.random() < 0.4:
            alphabet = choose(rng, groups)
        advance = render_glyph(self.font, character)[1]
        candidates = [choose(rng, alphabet.replace(character, "")) for _ in range(3)]
        return str(min(candidates, key=lambda other: abs(render_glyph(self.font, other)[1] - advance) // 4))

    def _compute_offsets(self, text: str) -> Array:
        advances = [render_glyph(self.font, character)[1] + self.spacing_px for character in text]
        return np.cumsum([0, *advances]).astype(int)

    def locate_characters(self, text: str) -> Array:
        """The x at which `render` starts each character, and that at which it ends the last."""
        edges: Array = (self._compute_offsets(text) + ORIGIN_PX) * (self.size_px / EM_PX * self.stretch)
        return edges

    def render(self, text: str, rng: Generator, variant: str | None = None) -> Array:
        """(height, width, 4): `text`, `variant` at the same positions, and the differing glyphs of each."""
        offsets = self._compute_offsets(text).tolist()
        layers = np.zeros((4, LINE_HEIGHT_PX, offsets[-1] + 2 * EM_PX), np.uint8)
        for offset, first, second in zip(offsets, text, variant or text, strict=False):
            # An unchanged glyph may be displaced slightly, so that displacement alone is no evidence.
            jitter = int(rng.integers(4)) if variant and rng.random() < 0.05 else 0
            for side, character in enumerate((first, second)):
                glyph = render_glyph(self.font, character)[0][:, : 2 * EM_PX - 4]
                for layer in (side,) if first == second else (side, side + 2):
                    region = layers[layer, :, offset + side * jitter :][:, : glyph.shape[1]]
                    np.maximum(region, glyph, out=region)
        ink = cv2.merge(list(layers[:, :, : offsets[-1] + EM_PX // 2]))
        if self.is_dot_matrix:
            dots = cv2.dilate(ink, np.ones((3, 3), np.uint8))[::5, ::5] > 150
            ink = np.kron(dots, np.pad(np.full((4, 4, 1), 255, np.uint8), ((0, 1), (0, 1), (0, 0))))
        if self.is_handwritten:
            grid = np.indices(ink.shape[:2], np.float32)
            y, x = (axis + 2 * generate_noise(rng, ink.shape, 22) for axis in grid)
            ink = cv2.remap(ink, x, y, cv2.INTER_LINEAR)
        scale = self.size_px / EM_PX
        size = max(round(ink.shape[1] * scale * self.stretch), 1), round(len(ink) * scale)
        interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
        coverage: Array = cv2.resize(ink, size, interpolation=interpolation) / np.float32(255)
        return coverage
