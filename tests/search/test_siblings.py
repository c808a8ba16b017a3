"""The comparison of two near-identical pages with a photo, without a server."""

import cv2
import numpy as np
import pytest

from app.search.descriptors import describe_thumbnail, resize_by
from app.search.siblings import RegisteredPage, compare_siblings, decode_thumbnail, register_page
from tests.support.fillings import draw_filling


def draw_thumbnail(amount):
    page = resize_by(draw_filling(0), 2 / 3).copy()
    page[590:630, 380:480] = 255
    return cv2.putText(page, amount, (400, 615), cv2.FONT_HERSHEY_SIMPLEX, 0.5, 0, 1, cv2.LINE_AA)


def compare_with_photo(first, second, photo):
    second = np.roll(second, (3, -2), axis=(0, 1))
    description = describe_thumbnail(first)
    reference = RegisteredPage(decode_thumbnail(description))
    sibling = register_page(describe_thumbnail(second), description, reference.small)
    return compare_siblings(reference, sibling, RegisteredPage(cv2.GaussianBlur(photo, (0, 0), 0.9)))


@pytest.mark.parametrize(("photographed", "expected"), [("1480", (False, True)), ("1430", (True, False))])
def test_one_digit_refutes_the_page_that_the_photo_does_not_show(photographed, expected):
    comparison = compare_with_photo(*map(draw_thumbnail, ("1480", "1430", photographed)))
    assert (comparison.is_first_refuted, comparison.is_second_refuted) == expected
    assert (comparison.margin < 0) == comparison.is_first_refuted


def test_weak_preference_at_a_clear_entry_refutes_the_other_page():
    first, second = draw_thumbnail("1480"), draw_thumbnail("1470")
    photo = first.copy()
    photo[595:622, 395:445] = cv2.GaussianBlur(first, (0, 0), 4)[595:622, 395:445]
    comparison = compare_with_photo(first, second, photo)
    assert abs(comparison.margin) < 0.2
    assert comparison.is_first_refuted or comparison.is_second_refuted


def test_two_scans_of_one_sheet_refute_neither():
    comparison = compare_with_photo(*[draw_thumbnail("1480")] * 3)
    assert not (comparison.is_first_refuted or comparison.is_second_refuted)
