from dataclasses import replace

import cv2
import numpy as np
import pytest

from app.synthetic.pages.layouts import LAYOUTS
from app.synthetic.pages.pairs import generate_sheet_pair, write_pairs
from app.synthetic.pages.phone import PhotoSettings, simulate_photo
from app.synthetic.pages.scanner import ScannerSettings, simulate_scan
from app.synthetic.pages.sheets import DPI, Design, Sheet
from tests.support.datasets import open_dataset

PX_PER_MM = DPI / 25.4


def decode_gray(content):
    return cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_GRAYSCALE)


def measure_change_mm(first, second):
    """Return the width and height of the bounding box of all differing pixels."""
    return np.array(cv2.boundingRect(cv2.absdiff(first.draw(), second.draw()))[2:]) / PX_PER_MM


def test_write_pairs_creates_dataset_marked_as_generated(tmp_path):
    write_pairs(tmp_path, 8)
    with open_dataset(tmp_path, "scan_pair") as dataset:
        assert dataset.generated
        assert list(dataset.labels.targets) == ["1", "0"] * 4
        assert len(set(dataset.labels.groups)) == 2
        assert set(dataset.labels.slices["case"]) == {"same", "refilled", "one-field", "no-signature"}


def test_write_pairs_is_deterministic_per_seed(tmp_path):
    def generate_files(name, seed):
        write_pairs(tmp_path / name, 2, seed)
        return {path.name: path.read_bytes() for path in (tmp_path / name).glob("*.jpg")}

    first, other_seed = generate_files("a", 0), generate_files("b", 1)
    assert set(first) == {"photo-001.jpg", "scan-001.jpg", "other-001.jpg"}
    assert first == generate_files("c", 0)
    assert not set(first.values()) & set(other_seed.values())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_fields_lie_within_page(layout):
    for seed in range(6):
        design = Design(layout, seed)
        height, width = Sheet.fill_randomly(design, np.random.default_rng(seed)).draw().shape
        for x, y, field_width, field_height in (field.area for field in design.fields):
            assert 0 < x < x + field_width < width / PX_PER_MM
            assert 0 < y < y + field_height < height / PX_PER_MM


@pytest.mark.parametrize(
    ("layout", "case", "min_mm", "max_mm"),
    [
        ("form", "one-field", (5, 2), (170, 6)),
        ("receipt", "one-field", (5, 2), (45, 6)),
        ("letter", "no-signature", (25, 8), (51, 14)),
        ("bubbles", "one-bubble", (3, 3), (4.5, 4.5)),
        ("table", "refilled", (100, 40), (220, 300)),
        ("table", "retyped", (100, 40), (220, 300)),
    ],
)
def test_sheet_pair_change_has_size_expected_for_case(layout, case, min_mm, max_mm):
    for seed in range(3):
        changed = measure_change_mm(
            *generate_sheet_pair(Design(layout, seed), case, np.random.default_rng(seed))
        )
        assert (changed >= min_mm).all()
        assert (changed <= max_mm).all()


def test_photo_fits_homography_only_when_sheet_is_flat():
    page = Sheet.fill_randomly(Design("form", 1), np.random.default_rng(0)).draw(100)
    sift = cv2.SIFT.create(1500)
    points, descriptors = sift.detectAndCompute(page, None)

    def compute_inlier_fraction(settings):
        photo_points, photo_descriptors = sift.detectAndCompute(
            decode_gray(simulate_photo(page, np.random.default_rng(0), settings)), None
        )
        nearest = cv2.BFMatcher().knnMatch(descriptors, photo_descriptors, 2)
        matches = [best for best, second in nearest if best.distance < 0.7 * second.distance]
        sources = np.array([points[match.queryIdx].pt for match in matches])
        targets = np.array([photo_points[match.trainIdx].pt for match in matches])
        homography, inliers = cv2.findHomography(sources, targets, cv2.RANSAC, 2)
        assert np.linalg.det(homography[:2, :2]) > 0, "the photo is not mirrored"
        return inliers.mean()

    flat = PhotoSettings(
        long_side=1300, rotation_degrees=100, tilt_degrees=20, shadow=1, glare=1, has_thumb=True
    )
    assert compute_inlier_fraction(flat) > 0.75
    assert compute_inlier_fraction(replace(flat, crumple=1, folds=2, curl=1)) < 0.5


def test_one_bit_scan_has_two_levels_and_punch_holes():
    settings = ScannerSettings(is_one_bit=True, has_punch_holes=True)
    pixels = decode_gray(
        simulate_scan(np.full((1169, 827), 255, np.uint8), 100, np.random.default_rng(0), settings)
    )
    assert set(np.unique(pixels)) == {0, 255}
    assert cv2.connectedComponents(255 - pixels)[0] - 1 in (2, 3)
