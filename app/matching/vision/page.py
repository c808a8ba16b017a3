"""A page image with the features that are computed on first use and shared by all its comparisons."""

import math
from collections.abc import Callable
from functools import cached_property

import cv2
import numpy as np

from app.formats.images.grayscale import Size
from app.matching.vision.block_flow import BlockMatcher
from app.matching.vision.images import (
    CELL_PX,
    PAGE_PIXELS,
    Array,
    compute_cornerness,
    compute_gradients,
    dilate_mask,
    extract_ink,
    get_size,
    halve_image,
    label_components,
    normalize_lighting,
    pad_to_multiple,
    resize_antialiased,
    scale_to_area,
    select_strongest_cells,
    to_gray,
)
from app.matching.vision.keypoints import Keypoints, detect_keypoints
from app.matching.vision.networks import compute_descriptors
from app.matching.vision.warp import Region

# A4 at 300 dpi and a 12-megapixel photo both decode at half size.
LONG_SIDE_PX = 1600
MAX_LONG_SIDE_PX = 4000
FRAME_STEP_PX = 64
LEVEL_COUNT = 4
# `PageImage.ink` is scaled so that strong strokes reach this value.
STROKE_LEVEL = 160
MIN_STROKE_CONTRAST = 24
MIN_TEXT_CORNERNESS = 6.0
# In normalized gray levels; paper has about 200.
MIN_MARK_CONTRAST = 14
MAX_UPSAMPLING = 1.8
MIN_SHARPNESS = 0.55
# The range of glyph widths, in frame pixels, that the networks verify best.
MIN_GLYPH_PX, MAX_GLYPH_PX = 7, 14
# Content that covers less of its image than this gets keypoints of its own.
MAX_CROPPED_FRACTION = 0.45


def _extract_scaled_ink(gray: Array) -> Array:
    ink = extract_ink(gray)
    peaks = cv2.dilate(ink, np.ones((6, 6), np.uint8))[::6, ::6]
    strokes = peaks[peaks > max(MIN_STROKE_CONTRAST, 0.4 * np.quantile(peaks, 0.995))]
    contrast = max(float(np.median(strokes)) if strokes.size else 0, 2 * MIN_STROKE_CONTRAST)
    return cv2.convertScaleAbs(ink, alpha=STROKE_LEVEL / contrast)


class PageImage:
    """Positions are pixels of `image`."""

    def __init__(self, render: Callable[[int], Array], *, is_photo: bool) -> None:
        """`render` gives the RGB page with at least that many pixels on its longer side, if it has them."""
        self.render, self.is_photo = render, is_photo
        self.image = render(LONG_SIDE_PX)
        self.size = get_size(self.image)
        self._pyramid = [self.image]
        self._gray_levels: dict[Size, Array] = {}

    def transform(self, operation: Callable[[Array], Array]) -> PageImage:
        return PageImage(lambda long_side: operation(self.render(long_side)), is_photo=self.is_photo)

    def get_scaled(self, step: float) -> Array:
        """The image at a resolution that suits sampling every `step` pixels of `image`."""
        if step < 0.75 and len(self.image) == len(self._pyramid[0]):
            larger = self.render(min(round(max(self.size) / step), MAX_LONG_SIDE_PX))
            self._pyramid = [larger] if len(larger) > len(self.image) else self._pyramid
        level = max(int(np.log2(step * len(self._pyramid[0]) / len(self.image)) + 0.55), 0)
        while len(self._pyramid) <= level:
            self._pyramid.append(halve_image(self._pyramid[-1]))
        return self._pyramid[level]

    def get_scaled_gray(self, step: float) -> Array:
        image = self.get_scaled(step)
        if get_size(image) not in self._gray_levels:
            self._gray_levels[get_size(image)] = to_gray(image)
        return self._gray_levels[get_size(image)]

    @cached_property
    def gray(self) -> Array:
        """At about 3 pixels a millimeter. A photo has more pixels, since it also shows a background."""
        return resize_antialiased(self.get_scaled_gray(1), self._working_size)

    @property
    def _working_size(self) -> Size:
        return scale_to_area(self.size, PAGE_PIXELS / 4 * (1.25 if self.is_photo else 1))

    @cached_property
    def ink(self) -> Array:
        return _extract_scaled_ink(self.gray)

    @cached_property
    def is_text(self) -> Array:
        """For each 4 by 4 pixels of `gray`, whether they hold dark writing."""
        is_text: Array = compute_cornerness(self.ink) > 1.5 * MIN_TEXT_CORNERNESS
        return is_text

    @cached_property
    def is_text_on_paper(self) -> Array:
        """`is_text` without the texture of a desk, which is darker than paper or as often light as dark."""
        window = np.ones((9, 9), np.uint8)
        paper, mean, darkest = (
            halve_image(halve_image(image))
            for image in (cv2.dilate(self.gray, window), self.gray, cv2.erode(self.gray, window))
        )
        above, below = (cv2.blur(cv2.subtract(*pair), (5, 5)) for pair in ((paper, mean), (mean, darkest)))
        is_text: Array = self.is_text & (paper > 0.65 * np.quantile(paper, 0.99)) & (above < 0.65 * below)
        return is_text

    @cached_property
    def sharpness(self) -> float:
        """The fraction of the strokes' gradient energy that a blur of 0.4 mm would remove."""
        energies = [
            sum(cv2.norm(gradient, cv2.NORM_L2SQR) for gradient in compute_gradients(ink))
            for ink in (self.ink, cv2.GaussianBlur(self.ink, (0, 0), 1.2))
        ]
        return 1 - energies[1] / (energies[0] + 1)

    @property
    def is_blurred(self) -> bool:
        return self.sharpness < MIN_SHARPNESS

    @cached_property
    def is_inverted(self) -> bool:
        """Whether thin strokes are lighter than their surroundings, as in a negative."""
        gray = halve_image(self.gray)
        residual = gray.astype(np.float32) - cv2.medianBlur(gray, 5)
        return bool(np.vdot(residual * residual, residual) > 0)

    def _detect_keypoints(self, ink: Array, is_fine: bool, region: Region | None = None) -> Keypoints:
        left, top, right, _ = region or (0, 0, *self.size)
        # Each image's pyramid covers the case that its text is the larger one.
        count, level_count = ((850, 4) if self.is_photo else (700, 5)) if is_fine else (500, 2)
        orb = cv2.ORB.create(count, scaleFactor=1.3, nlevels=level_count, edgeThreshold=16, fastThreshold=30)
        ink = cv2.GaussianBlur(ink, (3, 3), 0)
        ink = ink if is_fine else halve_image(ink)
        return detect_keypoints(orb, ink, (right - left) / ink.shape[1], (left, top))

    @cached_property
    def keypoints(self) -> Keypoints:
        """Sufficient where the sheet fills most of both images."""
        return self._detect_keypoints(self.ink, is_fine=False)

    @cached_property
    def fine_keypoints(self) -> Keypoints:
        return self._detect_keypoints(self.ink, is_fine=True)

    @cached_property
    def content_keypoints(self) -> Keypoints:
        """Keypoints of the largest block of text on bright paper, enlarged as if it filled the image."""
        is_text = self.is_text_on_paper
        labels, stats = label_components(dilate_mask(is_text, 7))
        largest = np.bincount(labels[is_text], minlength=1).argmax()
        if not largest or np.prod(stats[largest, 2:4]) > MAX_CROPPED_FRACTION * is_text.size:
            return self.fine_keypoints
        x, y, width, height = (stats[largest, :4] * (self.size[0] / is_text.shape[1])).tolist()
        size = scale_to_area((width, height), PAGE_PIXELS / 5)
        source = self.get_scaled(width / size[0])
        zoom = len(source) / len(self.image)
        crop = source[
            int(y * zoom) : int((y + height) * zoom) + 1, int(x * zoom) : int((x + width) * zoom) + 1
        ]
        region = int(x), int(y), int(x + width), int(y + height)
        return self._detect_keypoints(
            _extract_scaled_ink(resize_antialiased(to_gray(crop), size)), True, region
        )

    @cached_property
    def frame(self) -> Frame:
        """The page as the standard side of a comparison."""
        _, stats = label_components(self.ink > STROKE_LEVEL // 2)
        widths = 2 * stats[1:, 2:4].min(axis=1)[stats[1:, 4] >= 8]
        zoom = 1.0
        if len(widths) >= 10:
            small, median = np.quantile(widths, (0.25, 0.5))
            zoom = float(np.clip(min(max(MIN_GLYPH_PX / median, 1), MAX_GLYPH_PX / small), 0.4, 1.5))
        size = scale_to_area(
            self.size, min(PAGE_PIXELS * zoom**2, max(MAX_UPSAMPLING**2 * math.prod(self.size), 2**17))
        )
        # Resampling by a few percent would only blur the page.
        size = self.size if 0.95 < self.size[0] / size[0] < 1.08 else size
        return Frame(resize_antialiased(self.get_scaled(min(self.size[0] / size[0], 1)), size))


def crop_padded(image: Array, region: Region, level: int = 0) -> Array:
    """`region` of a normalized RGB image at pyramid `level`, with blank paper beyond the image."""
    left, top, right, bottom = (edge >> level for edge in region)
    inside = image[max(top, 0) : bottom, max(left, 0) : right]
    above, below, before, after = (
        max(excess, 0) for excess in (-top, bottom - len(image), -left, right - image.shape[1])
    )
    if not (above or below or before or after):
        return inside
    return cv2.copyMakeBorder(inside, above, below, before, after, cv2.BORDER_CONSTANT, value=[200] * 3)


def find_marked_cells(gray: Array) -> Array:
    """The cells of a normalized image at pyramid level 1 that show anything but even paper."""
    return (
        cv2.morphologyEx(gray, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))[2::4, 2::4] > MIN_MARK_CONTRAST
    )


class Frame:
    """The standard page at the verification's resolution, padded to a multiple of `FRAME_STEP_PX`."""

    def __init__(self, image: Array) -> None:
        self.size = get_size(image)
        self.pyramid = [pad_to_multiple(image, FRAME_STEP_PX)]
        for _ in range(LEVEL_COUNT - 1):
            self.pyramid.append(halve_image(self.pyramid[-1]))
        self.region: Region = (0, 0, *get_size(self.pyramid[0]))
        self._normalized: dict[int, Array] = {}

    def crop(self, region: Region, level: int) -> Array:
        """`region` at pyramid `level`, after `normalize_lighting`."""
        if level not in self._normalized:
            self._normalized[level] = normalize_lighting(self.pyramid[level])
        return crop_padded(self._normalized[level], region, level)

    @cached_property
    def content_cornerness(self) -> Array:
        """The cornerness of each cell that holds writing, dark or light; otherwise 0."""
        cornerness = compute_cornerness(to_gray(self.crop(self.region, 1)))
        cornerness[cornerness < np.clip(0.2 * np.quantile(cornerness, 0.995), 2.5, MIN_TEXT_CORNERNESS)] = 0
        cornerness[self.size[1] // CELL_PX :] = cornerness[:, self.size[0] // CELL_PX :] = 0
        return cornerness

    @cached_property
    def is_content(self) -> Array:
        return self.content_cornerness > 0

    @cached_property
    def is_marked(self) -> Array:
        return find_marked_cells(to_gray(self.crop(self.region, 1)))

    @cached_property
    def _gray(self) -> Array:
        return to_gray(self.pyramid[1])

    @cached_property
    def blocks(self) -> BlockMatcher:
        return BlockMatcher(self._gray)

    @cached_property
    def words(self) -> tuple[Array, Array]:
        """The (n, 2) descriptor cells with the most writing in each 5 mm square, and their descriptors."""
        cells = select_strongest_cells(self.content_cornerness[::2, ::2], 2)
        return cells, compute_descriptors(self._gray)[cells[:, 1], cells[:, 0]]
