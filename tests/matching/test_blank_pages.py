from functools import cache

import cv2
import numpy as np
import pytest

from app.matching.vision.documents import ScanPairSettings, compare_documents
from app.synthetic.pages.phone import PhotoSettings, simulate_photo
from app.synthetic.pages.sheets import Design, Sheet


@cache
def draw_front(layout="form"):
    return Sheet.fill_randomly(Design(layout, 5), np.random.default_rng(0)).draw()


def draw_paper(level=245):
    return np.full_like(draw_front(), level)


def fade(page, contrast):
    return (245 - contrast * (255 - page)).astype(np.uint8)


def draw_rectangle(rows, columns, level):
    page = draw_paper()
    page[rows, columns] = level
    return page


def draw_used_paper():
    """Return a noisy blank page with punch holes, dust, a crease and a strip of the scanner's lid."""
    rng = np.random.default_rng(0)
    page = draw_paper()
    height, width = page.shape
    pixels_per_mm = height / 297
    for y_mm in (108, 188):
        cv2.circle(
            page, (round(12 * pixels_per_mm), round(y_mm * pixels_per_mm)), round(3 * pixels_per_mm), 20, -1
        )
    page[rng.integers(0, height, 20), rng.integers(0, width, 20)] = 0
    page[height // 4 : height // 4 + 3] = 220
    page[:, -10:] = 30
    return (page + rng.normal(0, 3, page.shape)).clip(0, 255).astype(np.uint8)


def draw_show_through():
    page = cv2.GaussianBlur(fade(draw_front()[:, ::-1], 0.15), (0, 0), 1.5)
    transform = cv2.getRotationMatrix2D((300, 300), 1, 1)
    return cv2.warpAffine(page, transform, page.shape[::-1], borderValue=245)


def draw_text(page, text, level):
    return cv2.putText(page, text, (300, len(page) - 60), cv2.FONT_HERSHEY_SIMPLEX, 1.2, level, 2)


def draw_smooth_image():
    return cv2.resize(np.random.default_rng(0).integers(60, 250, (6, 4), np.uint8), draw_front().shape[::-1])


BLANK_PAGES = {"white": draw_paper, "used paper": draw_used_paper, "show-through": draw_show_through}
CONTENT_PAGES = {
    "black": lambda: draw_paper(0),
    "redacted": lambda: draw_rectangle(slice(300, 340), slice(200, 900), 0),
    "half black": lambda: draw_rectangle(slice(0, 600), slice(None), 0),
    "light box": lambda: draw_rectangle(slice(300, 600), slice(200, 900), 220),
    "smooth image": draw_smooth_image,
    "faint print": lambda: fade(draw_front("letter"), 0.08),
    "faint copy of the front": lambda: fade(draw_front(), 0.1),
    "faint note on show-through": lambda: draw_text(draw_show_through(), "Cancelled", 225),
    "one digit": lambda: draw_text(draw_paper(), "7", 0),
}


@pytest.mark.parametrize("name", BLANK_PAGES)
def test_blank_back_is_skipped_and_listed(match, name):
    result = match(draw_front(), [draw_front(), BLANK_PAGES[name]()])
    assert (result.decision, result.reasons) == ("match", [])
    assert result.probability > 0.5
    assert [(page.standard_page, page.mobile_page, page.blank) for page in result.pages] == [
        (1, 1, False),
        (2, None, True),
    ]


@pytest.mark.parametrize("name", CONTENT_PAGES)
def test_unpaired_page_with_content_is_no_match(match, name):
    result = match(draw_front(), [draw_front(), CONTENT_PAGES[name]()])
    assert result.decision == "no_match"
    assert result.reasons[0].startswith("No partner: page 2 of the standard file")


@pytest.mark.parametrize(
    ("name", "expected_unpaired"), [("white", []), ("redacted", [2]), ("faint print", [2])]
)
def test_photographed_back_needs_partner_unless_blank(save, name, expected_unpaired):
    jpeg = simulate_photo((BLANK_PAGES | CONTENT_PAGES)[name](), np.random.default_rng(1), PhotoSettings())
    back = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE)
    comparison = compare_documents([save([draw_front(), back])], [save(draw_front())], ScanPairSettings())
    assert comparison.unpaired_mobile_pages == expected_unpaired
