"""Stored descriptors and the index, without a server."""

import numpy as np

from app.search.descriptors import DESCRIPTOR_DTYPE, describe_thumbnail, extract_features, resize_by
from app.search.index import PageIndex, rank_by_geometry
from tests.support.fillings import draw_filling


def test_index_after_removals_equals_an_index_without_those_pages():
    thumbnails = [resize_by(draw_filling(number), 2 / 3) for number in range(5)]
    descriptors = [describe_thumbnail(thumbnail).descriptors for thumbnail in thumbnails]
    changed, expected = PageIndex(), PageIndex()
    changed.add_pages(range(5), descriptors)
    changed.remove_pages([1, 3, 99])
    expected.add_pages([0, 2, 4], descriptors[::2])
    features = extract_features(np.rot90(thumbnails[2]), [1], 300)
    rankings = [rank_by_geometry(features, index.find_hits(features, 24)) for index in (changed, expected)]
    assert rankings[0] == rankings[1]
    assert rankings[0][0].page_id == 2


def test_growing_lists_keep_their_descriptors():
    thumbnail = resize_by(draw_filling(0), 2 / 3)
    descriptors = describe_thumbnail(thumbnail).descriptors
    filler = np.repeat(np.frombuffer(descriptors, DESCRIPTOR_DTYPE), 500)
    filler["code"] = ~filler["code"]
    features, index = extract_features(thumbnail, [1], 100), PageIndex()
    index.add_pages([7], [descriptors])
    expected = index.find_hits(features, 1).labels
    for page_id in range(3):
        index.add_pages([page_id], [filler.tobytes()])
    assert len(expected) == 100
    np.testing.assert_array_equal(index.find_hits(features, 1).labels, expected)
