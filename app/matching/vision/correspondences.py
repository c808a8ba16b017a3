"""Finds the words of the standard page in the mobile image, by descriptors that tolerate bent paper.

Unique words are accepted first. Repeated ones, such as a column of equal numbers, follow their neighbors. A
changed field has no correspondence, so nothing bends it into agreement.
"""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial import KDTree

from app.matching.vision.images import PX_PER_MM, Array
from app.matching.vision.networks import DESCRIPTOR_CELL_PX, compute_descriptors
from app.matching.vision.page import Frame, PageImage
from app.matching.vision.warp import (
    MIN_CORRESPONDENCES,
    Region,
    Warp,
    compare_with_neighbors,
    fit_sheet_homography,
    refit_warp,
)

# In descriptor cells, of 2.7 mm a side.
SEARCH_RADIUS = 10
MAX_PASSES, MAX_NEAR_ROUNDS, MAX_FAR_ROUNDS = 5, 12, 3
# The factor from cosine similarity to log probability, as in training.
SIMILARITY_GAIN = 16
# The similarity that a word needs before any neighbor is known and afterwards, and how much more for each
# unit of log improbability of its move.
FIRST_SIMILARITY, MIN_SIMILARITY, COST_WEIGHT = 0.78, 0.7, 0.05
# The probability that a word's best position must have, before any neighbor is known and afterwards.
FIRST_CONFIDENCE, MIN_CONFIDENCE = 0.7, 0.6
# The expected error of a move: before any neighbor is known; next to a known word; and for each further
# pixel of distance from it.
FIRST_DEVIATION_PX, MOVE_DEVIATION_PX, DEVIATION_FRACTION = 20.0 * PX_PER_MM, 1.3 * PX_PER_MM, 0.2
AMBIGUITY_MARGIN, REPEATED_REACH_PX, REPEATED_DEVIATION_FACTOR = 0.08, 9 * PX_PER_MM, 0.6
NEIGHBOR_COUNT, MIN_CONSISTENT_FRACTION = 10, 0.5
# A further pass needs that the last one moved words this far and left this fraction of them lost.
MIN_PROGRESS_PX, MIN_LOST_FRACTION = 1.5 * PX_PER_MM, 0.02
MIN_OTHER_FRACTION = 0.12

_STEPS = np.arange(-SEARCH_RADIUS, SEARCH_RADIUS + 1, dtype=np.float32) * DESCRIPTOR_CELL_PX


def _compute_similarities(cells: Array, descriptors: Array, mobile: PageImage, warp: Warp) -> Array:
    """(n, side, side): the cosine similarity of each word with the mobile image around its position."""
    origin, side = cells.min(axis=0) - SEARCH_RADIUS, 2 * SEARCH_RADIUS + 1
    left, top = (origin * DESCRIPTOR_CELL_PX).tolist()
    right, bottom = ((cells.max(axis=0) + SEARCH_RADIUS + 1) * DESCRIPTOR_CELL_PX).tolist()
    region: Region = left, top, right, bottom
    field = compute_descriptors(
        warp.warp_image(mobile.get_scaled_gray(2 * warp.scale), mobile.size, region, 1)
    )
    columns, rows = (cells - origin - SEARCH_RADIUS).T
    similarities = np.empty((len(cells), side, side), np.float32)
    for index, (row, column) in enumerate(zip(rows.tolist(), columns.tolist(), strict=True)):
        np.matmul(
            field[row : row + side, column : column + side], descriptors[index], out=similarities[index]
        )
    return similarities


def _locate_peaks(
    similarities: Array, expected: Array, deviations_px: Array, min_confidence: float, min_similarity: float
) -> tuple[Array, Array]:
    """Each word's most probable move, and whether it is both similar and unambiguous."""
    x_costs, y_costs = (((_STEPS - axis[:, None]) / deviations_px[:, None]) ** 2 / 2 for axis in expected.T)
    costs = (x_costs[:, None] + y_costs[..., None]).astype(np.float32)
    logits = SIMILARITY_GAIN * similarities - costs
    y, x = np.divmod(logits[:, 1:-1, 1:-1].reshape(len(logits), -1).argmax(axis=1), len(_STEPS) - 2)
    indices = np.arange(len(logits))
    probabilities = np.exp(logits - logits.max(axis=(1, 2), keepdims=True))
    near = sliding_window_view(probabilities, (3, 3), axis=(1, 2))[indices, y, x]
    is_confident = near.sum(axis=(1, 2)) > min_confidence * probabilities.sum(axis=(1, 2))
    peaks = sliding_window_view(similarities, (3, 3), axis=(1, 2))[indices, y, x]
    weights = np.exp(SIMILARITY_GAIN * peaks)
    weights /= weights.sum(axis=(1, 2), keepdims=True)
    moves = np.column_stack(
        [
            _STEPS[x] + weights.sum(axis=1) @ (0, 1, 2) * DESCRIPTOR_CELL_PX,
            _STEPS[y] + weights.sum(axis=2) @ (0, 1, 2) * DESCRIPTOR_CELL_PX,
        ]
    )
    return moves, is_confident & (
        peaks[:, 1, 1] - COST_WEIGHT * costs[indices, y + 1, x + 1] > min_similarity
    )


def _find_consistent(points: Array, moves: Array) -> Array:
    """Whether each point could lie on one sheet with most of its neighbors."""
    distances, errors_px = compare_with_neighbors(points, moves, NEIGHBOR_COUNT)
    # A crease can shear a few millimeters of paper far more than a few centimeters.
    tolerance_px = PX_PER_MM + 0.1 * distances + 0.25 * np.minimum(distances, 12 * PX_PER_MM)
    is_consistent = errors_px < tolerance_px
    has_support: Array = is_consistent.mean(axis=1) >= MIN_CONSISTENT_FRACTION
    return has_support


def _find_repeated_words(similarities: Array) -> Array:
    """Whether each word has a second position that is nearly as similar as its best."""
    y, x = np.divmod(similarities.reshape(len(similarities), -1).argmax(axis=1), len(_STEPS))
    is_far_y, is_far_x = (np.abs(np.arange(len(_STEPS)) - best[:, None]) > 1 for best in (y, x))
    second_best = similarities.max(axis=(1, 2), where=is_far_y[..., None] | is_far_x[:, None], initial=-1)
    is_repeated: Array = second_best > similarities.max(axis=(1, 2)) - AMBIGUITY_MARGIN
    return is_repeated


def _grow_matches(points: Array, similarities: Array) -> tuple[Array, Array]:
    """The move of each word, and whether it was found."""
    deviations = np.full(len(points), FIRST_DEVIATION_PX)
    moves, is_found = _locate_peaks(similarities, 0 * points, deviations, FIRST_CONFIDENCE, FIRST_SIMILARITY)
    is_repeated = _find_repeated_words(similarities)
    is_found &= ~is_repeated
    is_findable = similarities.max(axis=(1, 2)) > MIN_SIMILARITY
    # The neighbors with which each word was last tried.
    tried_with = np.full((len(points), 4), -1)
    # Repeated words first advance row by row, so that a grid of bubbles cannot lock on the wrong row.
    for reach_px, round_count in ((REPEATED_REACH_PX, MAX_NEAR_ROUNDS), (np.inf, MAX_FAR_ROUNDS)):
        for _ in range(round_count):
            if is_found.sum() >= MIN_CORRESPONDENCES:
                is_found[is_found] = _find_consistent(points[is_found], moves[is_found])
            if is_found.sum() < MIN_CORRESPONDENCES or is_found.all():
                return moves, is_found
            rows = np.flatnonzero(is_findable & ~is_found)
            distances, nearest = KDTree(points[is_found]).query(points[rows], 4)
            nearest = np.flatnonzero(is_found)[nearest]
            is_reached = ~is_repeated[rows] | (distances[:, 0] < reach_px)
            is_reached &= (nearest != tried_with[rows]).any(axis=1)
            rows, distances, nearest = rows[is_reached], distances[is_reached], nearest[is_reached]
            if not len(rows):
                break
            tried_with[rows] = nearest
            weights = 1 / distances**2
            expected = np.einsum("nk,nkd->nd", weights, moves[nearest]) / weights.sum(1)[:, None]
            deviations = (MOVE_DEVIATION_PX + DEVIATION_FRACTION * distances[:, 0]) * np.where(
                is_repeated[rows], REPEATED_DEVIATION_FACTOR, 1
            )
            moves[rows], is_found[rows] = _locate_peaks(
                similarities[rows], expected, deviations, MIN_CONFIDENCE, MIN_SIMILARITY
            )
            if is_found[rows].sum() <= 0.01 * len(points):
                break
    is_found[is_found] = _find_consistent(points[is_found], moves[is_found])
    return moves, is_found


def _has_other_words(points: Array, is_found: Array) -> bool:
    """Whether many words are lost right beside found ones, where a better warp would not find them either."""
    distances = KDTree(points[is_found]).query(points[~is_found])[0]
    near_count = np.count_nonzero(distances < REPEATED_REACH_PX)
    return bool(near_count > max(MIN_OTHER_FRACTION * len(points), len(distances) / 2))


def match_words(frame: Frame, mobile: PageImage, initial: Warp) -> Warp:
    """The warp through the words that are found near the homography of `initial`, if enough are."""
    cells, descriptors = frame.words
    points = (cells * DESCRIPTOR_CELL_PX + 1.5).astype(np.float32)
    if len(points) < MIN_CORRESPONDENCES:
        return initial
    warp, previous_count = replace(initial, offsets=np.zeros_like(initial.offsets)), 0
    for pass_index in range(MAX_PASSES):
        moves, is_found = _grow_matches(points, _compute_similarities(cells, descriptors, mobile, warp))
        if is_found.sum() < MIN_CORRESPONDENCES:
            return initial
        found, moves = points[is_found], moves[is_found].astype(np.float32)
        positions = warp.map_points((found + moves)[None])[0]
        if pass_index < 2 and (fit := fit_sheet_homography(found, positions)):
            warp = replace(warp, homography=fit[0])
        warp = refit_warp(warp, found, positions)
        moved_count = np.count_nonzero(np.linalg.norm(moves, axis=1) > MIN_PROGRESS_PX)
        possible_gain = min(len(points) - len(found), len(found) - previous_count) / len(points)
        if moved_count < 2 or possible_gain < MIN_LOST_FRACTION or _has_other_words(points, is_found):
            break
        previous_count = len(found)
    return warp
