"""Reads the characters of two aligned tiles, since a blurred digit is easier to classify than to compare."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.special import expit, softmax

from app.matching.vision.images import Array, to_gray
from app.matching.vision.networks import DIGIT_CLASSES, LETTER_LIKE_CLASSES, UNKNOWN_CLASS, run_reader

# A character of the standard page counts from the first probability, and in full from the second.
CONFIDENCE_RANGE = (0.5, 0.95)
MIN_NEARNESS, NEARNESS_TOLERANCE = 0.5, 0.12
# Turn the log ratio of two digits' probabilities into log odds of a difference.
MIN_PROBABILITY, DIGIT_GAIN, DIGIT_OFFSET, MAX_DIGIT_ODDS = 0.01, 1.5, 1.0, 5.5
# The same for any two characters. They count less, since blur makes many letters alike.
MIN_LETTER_PROBABILITY, LETTER_OFFSET = 0.04, 0.5
# What a tile loses where the mobile image gives no character this probability.
UNREADABLE_DISCOUNT, MIN_READABLE_PROBABILITY = 1.8, 0.7
ADDED_TEXT_ODDS, MIN_ADDED_CENTERS, MAX_BLANK_NEARNESS = 2.0, 4, 0.3
_POOLING_KERNEL = np.array([0.3, 1, 0.3], np.float32)


def _read_characters(tile: Array, quarter_turns: int) -> tuple[Array, Array]:
    """For each 4 by 4 pixels, the nearness to a character's center and the class probabilities around it."""
    outputs = np.rot90(run_reader(np.rot90(to_gray(tile), quarter_turns)), -quarter_turns)
    nearness = expit(outputs[..., 0])
    weights = nearness[..., None] ** 4 + 1e-4
    sums = cv2.sepFilter2D(weights * softmax(outputs[..., 1:], axis=2), -1, _POOLING_KERNEL, _POOLING_KERNEL)
    return nearness, sums / sums.sum(axis=2, keepdims=True)


def _read_upright(tile: Array) -> tuple[int, Array, Array]:
    """The first number of quarter turns at which the reader knows most characters, and its result there."""
    for quarter_turns in (0, 1, 3, 2):
        nearness, probabilities = _read_characters(tile, quarter_turns)
        is_center = nearness > MIN_NEARNESS
        if probabilities[is_center, UNKNOWN_CLASS].sum() <= is_center.sum() / 2:
            return quarter_turns, nearness, probabilities
    return 0, nearness, np.zeros_like(probabilities)


def _find_centers(nearness: Array, probabilities: Array) -> Array:
    """The centers of known characters."""
    is_center: Array = (nearness > MIN_NEARNESS) & (probabilities.argmax(axis=2) > UNKNOWN_CLASS)
    is_center &= nearness >= cv2.dilate(nearness, np.ones((3, 3), np.uint8)) - NEARNESS_TOLERANCE
    return is_center


def _measure_added_text(standard_nearness: Array, nearness: Array, probabilities: Array) -> Array:
    """The log odds that characters add where the standard page has none. One could be a crease."""
    is_added = _find_centers(nearness, probabilities)
    is_added &= cv2.dilate(standard_nearness, np.ones((3, 3), np.uint8)) < MAX_BLANK_NEARNESS
    counts = cv2.boxFilter(
        np.float32(is_added), -1, (11, 11), normalize=False, borderType=cv2.BORDER_CONSTANT
    )
    odds: Array = np.float32(ADDED_TEXT_ODDS) * (is_added & (counts >= MIN_ADDED_CENTERS))
    return odds


def _find_digits(classes: Array, is_center: Array) -> Array:
    """A digit that shares its class with a letter counts only where digits outnumber letters."""
    is_digit = is_center & np.isin(classes, DIGIT_CLASSES)
    balance = cv2.blur(np.float32(2 * is_digit - is_center), (9, 3), borderType=cv2.BORDER_CONSTANT)
    digits: Array = is_digit & ((balance > 0) | ~np.isin(classes, LETTER_LIKE_CLASSES))
    return digits


def compare_characters(standard: Array, mobiles: Sequence[Array]) -> Array:
    """For each cell, the log odds that reading adds to those of a difference.

    They are positive where the mobile image shows other or additional characters, and negative where it
    cannot be read. `mobiles` are alignments of one tile.
    """
    quarter_turns, nearness, expected = _read_upright(standard)
    classes = expected.argmax(axis=2)
    is_center = _find_centers(nearness, expected)
    readings = [_read_characters(mobile, quarter_turns) for mobile in mobiles]
    weights, odds, letter_odds, is_unreadable = np.zeros((4, *nearness.shape), np.float32)
    if is_center.any():
        expected = expected[is_center]
        found = np.array([probabilities[is_center] for _, probabilities in readings])
        same = (found * expected).sum(axis=2)
        unexpected = found * (1 - expected) ** 4
        other = unexpected[..., DIGIT_CLASSES].max(axis=2)
        ratios = np.log((other + MIN_PROBABILITY) / (same + MIN_PROBABILITY)).mean(axis=0)
        odds[is_center] = (DIGIT_GAIN * ratios - DIGIT_OFFSET).clip(0, MAX_DIGIT_ODDS)
        other = unexpected[..., UNKNOWN_CLASS + 1 :].max(axis=2)
        ratios = np.log((other + MIN_LETTER_PROBABILITY) / (same + MIN_LETTER_PROBABILITY)).min(axis=0)
        letter_odds[is_center] = (ratios - LETTER_OFFSET).clip(0)
        weights[is_center] = np.interp(expected.max(axis=1), CONFIDENCE_RANGE, (0, 1))
        is_unreadable[is_center] = found.max(axis=(0, 2)) < MIN_READABLE_PROBABILITY
    odds = np.maximum(odds * _find_digits(classes, is_center), letter_odds) * weights
    odds = np.maximum(odds, _measure_added_text(nearness, *readings[0]))
    # The verifier's peak may lie anywhere on a character.
    odds = cv2.dilate(odds, np.ones((6, 6)), anchor=(2, 2))
    unreadable, total = (cv2.blur(values, (13, 7)) for values in (is_unreadable * weights, weights))
    cells: Array = (odds - UNREADABLE_DISCOUNT * unreadable / (total + 0.01))[::2, ::2]
    return cells
