"""Fits the linear projection that turns a patch into the bits of a search descriptor.

    python -m tools.fit_search_projection

It learns from generated pages only. Increment `DESCRIPTOR_VERSION` after changing the result.
"""

import cv2
import numpy as np
from numpy.random import Generator
from scipy.linalg import eigh
from scipy.spatial import KDTree
from scipy.stats import ortho_group

from app.matching.vision.images import Array
from app.search.descriptors import (
    BUCKET_BITS,
    CODE_BITS,
    MAX_STORED_KEYPOINTS,
    PROJECTION_PATH,
    compute_ink,
    extract_patches,
    resize_by,
)
from app.synthetic.pages.sheets import Design, Sheet

PAGE_COUNT, VIEW_COUNT = 120, 3
LAYOUTS = ("form", "letter", "table", "receipt", "letter")


def collect_patch_pairs(gray: Array, rng: Generator) -> tuple[Array, Array]:
    """Return the patches of the keypoints that `gray` shares with a randomly distorted view of it."""
    height, width = gray.shape
    grid = np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)
    center = np.array([width, height]) / 2
    linear = np.eye(2) * rng.uniform(0.92, 1.08) + rng.normal(0, 0.05, (2, 2))
    bends = cv2.resize(
        rng.normal(0, rng.uniform(0, 3), (12, 9, 2)), (width, height), interpolation=cv2.INTER_CUBIC
    )
    sources = (cv2.transform(grid, np.column_stack([linear, center - linear @ center])) + bends).astype(
        np.float32
    )
    view = cv2.remap(gray, sources, None, cv2.INTER_LINEAR, borderValue=(255,))
    view = cv2.GaussianBlur(view, (0, 0), rng.uniform(0.3, 1))
    (positions, axes, patches), (view_positions, view_axes, view_patches) = (
        extract_patches(resize_by(compute_ink(image), 0.5), MAX_STORED_KEYPOINTS) for image in (gray, view)
    )
    origins = sources[2 * view_positions.imag.astype(int), 2 * view_positions.real.astype(int)] / 2
    distances, rows = KDTree(np.column_stack([positions.real, positions.imag])).query(origins)
    is_shared = (distances < 2) & (np.abs(view_axes - axes[rows]) < 0.4)
    return patches[rows[is_shared]], view_patches[is_shared]


def fit_projection(first: Array, second: Array, rng: Generator) -> Array:
    """Return the directions in which patches vary most relative to their variation between views."""
    noise = np.cov((first - second).T)
    noise += 0.05 * np.trace(noise) / len(noise) * np.eye(len(noise))
    ratios, directions = (result[..., ::-1] for result in eigh(np.cov(first.T), noise))
    whitened = directions / np.sqrt(ratios)
    # A rotation makes the bits equally reliable.
    matrix = np.hstack(
        [whitened[:, :count] @ ortho_group.rvs(count, random_state=rng) for count in (BUCKET_BITS, CODE_BITS)]
    )
    return np.vstack([matrix, -np.median(first @ matrix, axis=0)])


def main() -> None:
    rng, pairs = np.random.default_rng(0), []
    for number in range(PAGE_COUNT):
        page = Sheet.fill_randomly(Design(LAYOUTS[number % len(LAYOUTS)], number), rng).draw(120)
        gray = resize_by(page, rng.uniform(0.5, 0.8))
        pairs += [collect_patch_pairs(gray, rng) for _ in range(VIEW_COUNT)]
    first, second = map(np.concatenate, zip(*pairs, strict=True))
    np.save(PROJECTION_PATH, fit_projection(first, second, rng).astype(np.float16))
    print(f"Fitted {PROJECTION_PATH} on {len(first)} pairs of patches.")


if __name__ == "__main__":
    main()
