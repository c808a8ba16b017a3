"""Evidence images with which a person can check a match decision."""

import base64
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import cv2
import numpy as np
from pydantic import BaseModel, Field

from app.formats.images.grayscale import fit_size
from app.formats.images.pages import open_document
from app.matching.decision import MatchResult, rank_page
from app.matching.vision.comparison import EvidenceImages, PageComparison
from app.matching.vision.documents import PagePair
from app.matching.vision.images import PX_PER_MM, Array, Box, extract_ink, get_size

MAX_EVIDENCE_PAGES = 20
# As in figure 2 of Macek et al.
_DRAWN_MATCH_COUNT = 20
_GAP_PX = 12
# The long side of each page in an image that is drawn on, and of an unpaired page.
_DRAWING_SIDE_PX = 1200
_UNPAIRED_SIDE_PX = 1800
# The overlay omits wider dark areas, most of which are shadows.
_MAX_MARK_WIDTH_MM = 5
# Blue, green, red
_DIFFERENCE_COLOR = (40, 40, 220)
_STAMP_COLOR = (200, 60, 130)
_UNVERIFIED_COLOR = (0, 150, 245)


class PageEvidence(BaseModel):
    """JPEG images as `data:` URLs."""

    mobile_page: int
    standard_page: int
    mobile: str = Field(description="The upright photo, with nothing drawn on it.")
    standard: str = Field(description="The scan, likewise. Boxes refer to this image.")
    aligned: str | None = Field(description="The photo warped into the scan's frame, if they align.")
    missing: list[Box] = Field(description="Content of the scan that lies outside the photo.")
    points: str = Field(description="The photo beside the scan, with their best keypoint matches joined.")
    overlay: str | None = Field(
        description="The superimposed pages: ink on both is black, on the scan alone red, on the photo "
        "alone blue. Null if they do not align."
    )
    differences: str | None = Field(
        description="The aligned photo beside the scan, with differences boxed in red, stamps in purple and "
        "unverified content in orange. Null if they do not align."
    )


class UnpairedPage(BaseModel):
    """A page without a partner. One of the two page numbers is null."""

    mobile_page: int | None
    standard_page: int | None
    image: str = Field(description="A JPEG image as a `data:` URL.")


def render_evidence(pairs: Sequence[PagePair], result: MatchResult, max_pages: int) -> list[PageEvidence]:
    """Return evidence for the `max_pages` pairs that agree least, in the order of the standard pages."""
    ranks = {(page.mobile_page, page.standard_page): rank_page(page) for page in result.pages}
    selected = sorted(pairs, key=lambda pair: ranks[pair.mobile_page, pair.standard_page])[:max_pages]
    return [_render_page_evidence(pair) for pair in sorted(selected, key=lambda pair: pair.standard_page)]


def render_unpaired_pages(paths: Mapping[str, Sequence[Path]], result: MatchResult) -> list[UnpairedPage]:
    """Return up to `MAX_EVIDENCE_PAGES` pages that lack a partner. `paths` has the files of each field."""
    unpaired = [page for page in result.pages if "no_partner" in page.reason_codes][:MAX_EVIDENCE_PAGES]
    if not unpaired:
        return []
    with ExitStack() as stack:
        mobile, standard = (
            [page for path in paths[field] for page in stack.enter_context(open_document(path))]
            for field in ("mobile", "standard")
        )
        rendered = []
        for page in unpaired:
            source = (
                mobile[page.mobile_page - 1] if page.mobile_page else standard[(page.standard_page or 0) - 1]
            )
            image = _reduce_image(source.render_at_least(_UNPAIRED_SIDE_PX), _UNPAIRED_SIDE_PX)
            url = _encode_image(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
            rendered.append(
                UnpairedPage(mobile_page=page.mobile_page, standard_page=page.standard_page, image=url)
            )
        return rendered


def _render_page_evidence(pair: PagePair) -> PageEvidence:
    comparison, images = pair.comparison, pair.comparison.images
    assert images is not None
    standard = _decode_reduced(images.standard)
    aligned = None if images.aligned is None else _decode_reduced(images.aligned)
    return PageEvidence(
        mobile_page=pair.mobile_page,
        standard_page=pair.standard_page,
        mobile=_format_data_url(images.mobile),
        standard=_format_data_url(images.standard),
        aligned=None if images.aligned is None else _format_data_url(images.aligned),
        missing=comparison.missing,
        points=_encode_image(_render_matched_points(images, _decode_reduced(images.mobile), standard)),
        overlay=None if aligned is None else _encode_image(_render_overlay(aligned, standard)),
        differences=None
        if aligned is None
        else _encode_image(
            _join_horizontally(*(_draw_boxes(page, comparison) for page in (aligned, standard)))
        ),
    )


def _reduce_image(image: Array, long_side: int) -> Array:
    size = fit_size(get_size(image), min(long_side, max(image.shape[:2])))
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def _decode_reduced(jpeg: bytes) -> Array:
    image = np.asarray(cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR))
    return _reduce_image(image, _DRAWING_SIDE_PX)


def _render_matched_points(images: EvidenceImages, mobile: Array, standard: Array) -> Array:
    image = _join_horizontally(mobile, standard)
    starts = images.mobile_points[:_DRAWN_MATCH_COUNT] * get_size(mobile)
    ends = images.standard_points[:_DRAWN_MATCH_COUNT] * get_size(standard) + (mobile.shape[1] + _GAP_PX, 0)
    hues = np.linspace(0, 170, _DRAWN_MATCH_COUNT).astype(np.uint8)
    hsv = np.dstack([hues, np.full_like(hues, 255), np.full_like(hues, 215)])
    colors = cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)[0].tolist()
    for start, end, color in zip(
        starts.astype(int).tolist(), ends.astype(int).tolist(), colors, strict=False
    ):
        cv2.line(image, start, end, color, 1, cv2.LINE_AA)
        for center in (start, end):
            cv2.circle(image, center, 5, color, 2, cv2.LINE_AA)
    return image


def _render_overlay(aligned: Array, standard: Array) -> Array:
    photo, scan = _normalize_ink(aligned), _normalize_ink(standard)
    green = cv2.addWeighted(photo, 0.35, cv2.min(photo, scan), 0.65, 0)
    return cv2.merge([scan, green, photo])


def _normalize_ink(image: Array) -> Array:
    """Remove the illumination and scale strong strokes to black, so that both pages weigh equally."""
    ink = extract_ink(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), _MAX_MARK_WIDTH_MM * PX_PER_MM * 2 // 3)
    marks = ink[ink > 24]
    strong = float(np.quantile(marks, 0.97)) if marks.size else 255
    return cv2.bitwise_not(cv2.convertScaleAbs(ink, alpha=255 / max(strong, 64)))


def _draw_boxes(page: Array, comparison: PageComparison) -> Array:
    boxes = [(box, _UNVERIFIED_COLOR) for box in comparison.unverified]
    boxes += [
        (difference.box, _STAMP_COLOR if difference.type == "stamp" else _DIFFERENCE_COLOR)
        for difference in comparison.differences
    ]
    image = page.copy()
    for box, color in boxes:
        left, top, right, bottom = np.multiply(box, get_size(image) * 2).astype(int).tolist()
        cv2.rectangle(image, (left - 3, top - 3), (right + 3, bottom + 3), color, 2)
    return image


def _join_horizontally(left: Array, right: Array) -> Array:
    height, width = max(len(left), len(right)), left.shape[1] + _GAP_PX + right.shape[1]
    image = np.full((height, width, 3), 225, np.uint8)
    image[: len(left), : left.shape[1]] = left
    image[: len(right), -right.shape[1] :] = right
    return image


def _encode_image(image: Array) -> str:
    # Chroma subsampling would smear the thin red and blue strokes.
    sampling = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
    return _format_data_url(
        cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 82, *sampling])[1].tobytes()
    )


def _format_data_url(jpeg: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
