"""The built-in model on other fillings of one form: the real pages of `same-form`, with simulated photos."""

import tempfile
from pathlib import Path

import cv2
import numpy as np

from app.formats.images.pages import open_document
from app.matching.vision.images import dilate_mask, label_components
from app.synthetic.pages.phone import simulate_photo
from benchmarks.learn_sets import get_reference_directory, print_table
from benchmarks.match_accuracy import format_fraction, match_files
from tools.matcher_training.rebuild import create_process_pool

PHOTOS_PER_PAGE = 3


def render_first_page(path):
    with open_document(path) as pages:
        return pages[0].render(2400)


def list_changed_entries(first, second):
    """Boxes in 0..1 of the words that differ between two renderings of one PDF form."""
    is_changed = cv2.absdiff(first, second) > 96
    labels, stats = label_components(dilate_mask(is_changed, 12))
    pixel_counts = np.bincount(labels[is_changed], minlength=len(stats))
    corners = np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]])
    return corners[pixel_counts >= 20] / (first.shape[::-1] * 2)


def is_overlapping(first, second):
    return all(first[axis] < second[axis + 2] and second[axis] < first[axis + 2] for axis in (0, 1))


def score_page(indexed_path):
    """Which photos match their page, which other fillings match, and which changed entries get a box."""
    index, path = indexed_path
    page, own, others, boxed = render_first_page(path), [], [], []
    with tempfile.TemporaryDirectory() as directory:
        photo, scan = Path(directory, "photo.jpg"), Path(directory, "scan.bmp")
        cv2.imwrite(str(scan), page)
        for shot in reversed(range(PHOTOS_PER_PAGE)):
            photo.write_bytes(simulate_photo(page, np.random.default_rng([index, shot])))
            own.append(match_files(photo, scan).decision == "match")
        for other in sorted(set(path.parent.iterdir()) - {path}):
            cv2.imwrite(str(scan), other_page := render_first_page(other))
            # The copies of form 1099 also differ in their printed text, which this list would include.
            has_entries = path.suffix == other.suffix == ".pdf" and path.parent.name != "1099"
            result = match_files(photo, scan, with_evidence=has_entries)
            others.append(result.decision == "match")
            for entry in list_changed_entries(page, other_page) if has_entries else ():
                boxed.append(any(is_overlapping(entry, difference.box) for difference in result.differences))
    return own, others, boxed


def main():
    paths = sorted(path for path in (get_reference_directory() / "same-form").rglob("*") if path.is_file())
    with create_process_pool() as pool:
        scores = list(pool.map(score_page, enumerate(paths)))
    titles = (
        "photos that match their own page",
        "photos that match another filling",
        "changed entries of the W-9 and W-8BEN forms that have a box",
    )
    print_table(
        ["`same-form`", ""],
        [
            [title, format_fraction(flag for score in scores for flag in score[row])]
            for row, title in enumerate(titles)
        ],
    )


if __name__ == "__main__":
    main()
