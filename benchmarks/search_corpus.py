"""The pages and photos of the search benchmark. Every file is a function of its name, so it can be cached."""

import csv
from functools import cache
from itertools import pairwise

import cv2
import numpy as np

from app.synthetic.pages import words
from app.synthetic.pages.lettering import Typeface, render_text
from app.synthetic.pages.phone import simulate_photo
from app.synthetic.pages.scanner import ScannerSettings, simulate_scan
from app.synthetic.pages.sheets import Design, Sheet
from benchmarks.learn_sets import get_reference_directory

VARIANT_COUNT = 15
FORM = Design("form", 0)
FORM_DPI = 150
_TEXT_PAGE_SHAPE = 1188, 840
_STYLE_COUNT, _WORDS_PER_STYLE = 24, 500


def encode_jpeg(image, quality=85):
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


@cache
def _render_words(style):
    rng = np.random.default_rng([0, style])
    typeface, size_px = Typeface.draw_random(rng), rng.uniform(24, 36)
    generators = (words.generate_sentence,) * 2 + (
        words.generate_name,
        words.generate_amount,
        words.generate_date,
    )
    texts = [
        text
        for _ in range(_WORDS_PER_STYLE // 10)
        for generate in generators
        for text in generate(rng).split()
    ]
    images = (render_text(f"{text}  ", size_px, typeface) for text in texts[:_WORDS_PER_STYLE])
    return [255 - cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for image in images]


def generate_text_page(number):
    """Paragraphs, short blocks and tables of random words, at the resolution of a thumbnail."""
    rng = np.random.default_rng([1, number])
    vocabulary = _render_words(number % _STYLE_COUNT)
    page, y = np.full(_TEXT_PAGE_SHAPE, 255, np.uint8), int(rng.integers(40, 120))
    pitch, bottom = int(len(vocabulary[0]) * rng.uniform(1.05, 1.5)), rng.integers(600, 1120)
    while y < bottom:
        left = int(rng.choice([75, 75, 75, 440]))
        edges = np.linspace(left, 780, rng.choice([2, 2, 2, 3, 5, 6])).astype(int).tolist()
        is_table = len(edges) > 2
        for _ in range(min(rng.integers(2, 9), (1150 - y) // (pitch + 4))):
            for x, right in pairwise(edges):
                if len(edges) > 3:
                    cv2.rectangle(page, (x - 3, y - 2), (right - 3, y + pitch + 2), 60)
                for index in rng.integers(len(vocabulary), size=rng.integers(1, 4) if is_table else 30):
                    height, width = vocabulary[index].shape
                    if x + width < right - 3:
                        page[y : y + height, x : x + width] = vocabulary[index]
                        x += width
            y += pitch + 4 * is_table
        y += int(rng.integers(8, 50))
    return page


def _draw_filling(number):
    return Sheet.fill_randomly(FORM, np.random.default_rng([2, number])).draw(FORM_DPI)


def generate_form_scan(number):
    rng = np.random.default_rng([3, number])
    return simulate_scan(_draw_filling(number), FORM_DPI, rng, ScannerSettings.draw_random(rng))


def generate_form_photo(number):
    return simulate_photo(_draw_filling(number), np.random.default_rng([4, number]))


@cache
def _read_digit_boxes(scan):
    with (get_reference_directory() / "digit-edits/digits.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if scan.as_posix().endswith(row["standard"])]
    return [(row["digit"], tuple(map(int, row["box"].split()))) for row in rows]


def _find_word_boxes(image):
    px_per_mm = np.sqrt(image[..., 0].size / 210 / 297)
    is_ink = (cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) < 170).astype(np.uint8)
    merged = cv2.morphologyEx(is_ink, cv2.MORPH_CLOSE, np.ones((1, round(px_per_mm)), np.uint8))
    boxes = cv2.connectedComponentsWithStats(merged)[2][1:, :4]
    width, height = boxes[:, 2:].T / px_per_mm
    return boxes[(width > 6) & (width < 30) & (height > 1.8) & (height < 5)]


def _choose_edit(kind, digit_boxes, word_boxes, rng):
    """Return the box to overwrite and the box to copy, which is None for an erasure."""
    if kind == "digit":
        for first, second in rng.integers(len(digit_boxes), size=(200, 2)) if digit_boxes else ():
            (digit, box), (other_digit, other_box) = digit_boxes[first], digit_boxes[second]
            if digit != other_digit and abs(box[3] - other_box[3]) <= 2:
                return box, other_box
    box = word_boxes[rng.integers(len(word_boxes))]
    similar = word_boxes[np.argsort(np.abs(word_boxes[:, 2:] - box[2:]) @ (1, 4))]
    # A word of nearly the same width is likely to be the same word.
    others = similar[np.abs(similar[:, 2] - box[2]) > 0.1 * box[2]]
    return box, None if kind == "erased" else others[rng.integers(3)]


def get_variant_kind(number):
    return ("digit", "word", "word", "digit", "erased")[number % 5]


def _copy_box(image, source, shape):
    x, y, width, height = source
    return cv2.resize(image[max(y - 1, 0) : y + height + 1, max(x - 1, 0) : x + width + 1], shape[1::-1])


def is_plausible_digit_edit(image, box, source):
    """A digit is illegible in the box of a 1, and a mislabeled one may equal the digit that it replaces."""
    before, after = (_copy_box(image, item, (24, 16)).ravel() for item in (box, source))
    return 0.7 < box[2] / source[2] < 1.43 and np.corrcoef(before, after)[0, 1] < 0.85


def iterate_edits(scan, original):
    """Yield each variant's box, source box and affine transform, which skews every second variant."""
    rng, retry_rng = (np.random.default_rng([seed, *scan.as_posix().encode()[-24:]]) for seed in (5, 6))
    boxes, (height, width) = (_read_digit_boxes(scan), _find_word_boxes(original)), original.shape[:2]
    for number in range(VARIANT_COUNT):
        kind, transform = get_variant_kind(number), None
        box, source = _choose_edit(kind, *boxes, rng)
        for attempt in range(21):
            if kind != "digit" or is_plausible_digit_edit(original, box, source):
                break
            box, source = _choose_edit("digit" if attempt < 20 else "word", *boxes, retry_rng)
        if number % 2:
            transform = cv2.getRotationMatrix2D((width / 2, height / 2), rng.normal(0, 0.5), 1)
            transform[:, 2] += rng.normal(0, width / 300, 2)
        yield box, source, transform


def apply_edit(original, box, source, transform):
    image, (x, y, width, height) = original.copy(), box
    target = image[max(y - 1, 0) : y + height + 1, max(x - 1, 0) : x + width + 1]
    target[:] = (
        np.quantile(target, 0.9, axis=(0, 1)) if source is None else _copy_box(original, source, target.shape)
    )
    if transform is not None:
        image = cv2.warpAffine(image, transform, image.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)
    return encode_jpeg(image)


def generate_variants(scan):
    """Return copies of `scan` in which one digit or word is replaced, or one word is erased."""
    original = cv2.imread(str(scan))
    return [apply_edit(original, *edit) for edit in iterate_edits(scan, original)]
