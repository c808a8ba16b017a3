"""Baselines for the matcher. Each reads the two files itself, as a user's script would."""

from pathlib import Path

import cv2
import numpy as np
from scipy.fft import dctn


def _read_gray(path: Path) -> np.ndarray:
    return cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)


def compute_paper_orb(mobile: Path, standard: Path) -> np.ndarray:
    """Return the published sample: distances of cross-checked matches of 500 full-size ORB keypoints."""
    first, second = (
        cv2.ORB.create().detectAndCompute(_read_gray(path), None)[1] for path in (mobile, standard)
    )
    if first is None or second is None:
        return np.empty(0)
    matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(first, second)
    return np.array([match.distance for match in matches])


def run_sift_script(mobile: Path, standard: Path) -> tuple[float, float]:
    """Return the count and fraction of RANSAC inliers: 1,200 pixels, 2,000 keypoints, ratio test 0.75."""
    found = []
    for path in (mobile, standard):
        grey = _read_gray(path)
        scale = min(1200 / max(grey.shape), 1)
        small = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        found.append(cv2.SIFT.create(2000).detectAndCompute(small, None))
    (first_points, first), (second_points, second) = found
    if min(len(first_points), len(second_points)) < 2:
        return 0, 0
    pairs = cv2.BFMatcher().knnMatch(first, second, k=2)
    good = [best for best, next_best in pairs if best.distance < 0.75 * next_best.distance]
    if len(good) < 4:
        return 0, 0
    source = np.float32([first_points[match.queryIdx].pt for match in good])
    target = np.float32([second_points[match.trainIdx].pt for match in good])
    _, inliers = cv2.findHomography(source, target, cv2.RANSAC, 5.0)
    count = 0 if inliers is None else int(inliers.sum())
    return count, count / len(good)


def compute_hash_distance(mobile: Path, standard: Path) -> int:
    """Return the Hamming distance of two 64-bit DCT perceptual hashes."""
    hashes = []
    for path in (mobile, standard):
        low = dctn(cv2.resize(_read_gray(path), (32, 32), interpolation=cv2.INTER_AREA).astype(float))[:8, :8]
        hashes.append(low > np.median(low))
    return int(np.count_nonzero(hashes[0] != hashes[1]))
