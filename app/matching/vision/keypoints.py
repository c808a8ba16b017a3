"""ORB keypoints, their cross-checked matches, and the subset of matches that is geometrically consistent."""

from dataclasses import dataclass

import cv2
import numpy as np

from app.matching.vision.images import Array

MAX_CANDIDATES = 320
# A match is distinct if at most `MAX_AMBIGUOUS_COUNT` keypoints are within `AMBIGUITY_BITS` of its distance.
AMBIGUITY_BITS = 10
MAX_AMBIGUOUS_COUNT = 3


@dataclass(frozen=True)
class Keypoints:
    # One row for each keypoint: x, y, direction in radians, log of the size.
    poses: Array
    descriptors: Array


@dataclass(frozen=True)
class KeypointMatches:
    """Corresponding rows of `Keypoints.poses` and their Hamming distances, best first."""

    mobile: Array
    standard: Array
    distances: Array
    is_distinct: Array

    def __len__(self) -> int:
        return len(self.distances)

    def select(self, rows: Array | slice) -> KeypointMatches:
        return KeypointMatches(
            self.mobile[rows], self.standard[rows], self.distances[rows], self.is_distinct[rows]
        )


def detect_keypoints(
    orb: cv2.ORB, gray: Array, scale: float = 1, origin: tuple[float, float] = (0, 0)
) -> Keypoints:
    """Poses are multiplied by `scale` and then moved by `origin`."""
    points, descriptors = orb.detectAndCompute(gray, None) if min(gray.shape) >= 32 else ((), None)
    if not points:
        return Keypoints(np.empty((0, 4), np.float32), np.empty((0, 32), np.uint8))
    poses = np.array([(*point.pt, point.angle, point.size) for point in points], np.float32)
    poses[:, :2] = (poses[:, :2] + 0.5) * scale - 0.5 + origin
    poses[:, 2], poses[:, 3] = np.radians(poses[:, 2]), np.log(poses[:, 3] * scale)
    return Keypoints(poses, np.asarray(descriptors))


def match_keypoints(mobile: Keypoints, standard: Keypoints) -> KeypointMatches:
    """The pairs of keypoints that are each other's nearest neighbor."""
    if not len(mobile.poses) or not len(standard.poses):
        return KeypointMatches(mobile.poses[:0], standard.poses[:0], np.empty(0), np.empty(0, bool))
    table = _compute_hamming_distances(mobile.descriptors, standard.descriptors)
    nearest = table.argmin(axis=1)
    best = table[np.arange(len(nearest)), nearest]
    rows = np.flatnonzero(best == table.min(axis=0)[nearest])
    # A tie goes to the lowest index, as in OpenCV's matcher.
    rows = rows[table[:, nearest[rows]].argmin(axis=0) == rows]
    rows = rows[np.argsort(best[rows], kind="stable")]
    ambiguous_counts = np.count_nonzero(table[rows] < best[rows, None] + AMBIGUITY_BITS, axis=1)
    return KeypointMatches(
        mobile.poses[rows],
        standard.poses[nearest[rows]],
        best[rows].astype(np.float64),
        ambiguous_counts <= MAX_AMBIGUOUS_COUNT,
    )


def _compute_hamming_distances(first: Array, second: Array) -> Array:
    """The whole table, which the ambiguity test needs and `cv2.BFMatcher` does not return."""
    first_bits, second_bits = (
        np.unpackbits(rows, axis=1).astype(np.float32) - 0.5 for rows in (first, second)
    )
    distances: Array = 128 - 2 * first_bits @ second_bits.T
    return distances


def select_consistent_matches(matches: KeypointMatches) -> KeypointMatches:
    """The largest set of matches whose rotations and scales predict each other's positions.

    The tolerance allows for bent paper. Chance matches between equal letters predict nothing, so this works
    where nine in ten matches are wrong.
    """
    matches = matches.select(matches.is_distinct).select(slice(MAX_CANDIDATES))
    mobile, standard = (poses[:, 0] + 1j * poses[:, 1] for poses in (matches.mobile, matches.standard))
    change = matches.mobile - matches.standard
    expected = (standard[None, :] - standard[:, None]) * np.exp(change[:, 3] + 1j * change[:, 2])[:, None]
    lengths = np.abs(expected)
    predicts = np.abs(mobile[None, :] - mobile[:, None] - expected) < 0.3 * lengths
    predicts &= lengths > 0.2 * np.exp(matches.mobile[:, 3:])
    adjacency = (predicts & predicts.T).astype(np.float32)
    # Power iteration gives the eigenvector centrality of each match.
    centrality = np.ones(len(matches), np.float32)
    for _ in range(6):
        centrality = adjacency @ centrality
        centrality /= centrality.max(initial=1e-9)
    return matches.select(centrality > 0.35)
