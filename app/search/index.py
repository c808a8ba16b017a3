"""An in-memory inverted index of descriptors, and the vote that turns its neighbors into candidate pages."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import faiss
import numpy as np

from app.matching.vision.images import Array
from app.search.descriptors import (
    BUCKET_BITS,
    CODE_BITS,
    DESCRIPTOR_DTYPE,
    POSE_BITS,
    Features,
    compute_buckets,
    compute_codes,
    unpack_poses,
)

# A query descriptor visits the lists that differ from its own in the least certain bits.
_UNCERTAIN_BITS, _PROBE_COUNT = 5, 8
_FLIP_PATTERNS = np.arange(2**_UNCERTAIN_BITS)[:, None] >> np.arange(_UNCERTAIN_BITS) & 1
# It bounds the time of a lookup: the longest and least likely lists are skipped beyond this many codes.
_MAX_SCANNED_CODES = 20_000_000
# FAISS doubles a full list, which wastes a third of the memory. Lists above this size grow by an eighth.
_MAX_DOUBLED_SIZE = 1024
_MAX_DISTANCE, _DISTANCE_SCALE = 18, 11
_VERIFIED_PAGES, _VERIFIED_HITS = 48, 96
_ROTATION_BINS = 12


@dataclass(frozen=True)
class Hits:
    """One row for each stored descriptor that is near a query descriptor."""

    query_rows: Array
    # A page id and a pose.
    labels: Array
    # It decreases with the distance, and is near 0 if many other descriptors are as near.
    weights: Array

    @property
    def pages(self) -> Array:
        return self.labels >> POSE_BITS

    def select(self, rows: Array) -> Hits:
        return Hits(self.query_rows[rows], self.labels[rows], self.weights[rows])


@dataclass(frozen=True)
class Candidate:
    page_id: int
    score: float


class PageIndex:
    """Not thread-safe. Buckets need no training, so the result does not depend on the order of insertion."""

    def __init__(self) -> None:
        self._index = faiss.IndexBinaryIVF(faiss.IndexBinaryFlat(CODE_BITS), CODE_BITS, 2**BUCKET_BITS)
        self._index.is_trained, self._index.nprobe = True, _PROBE_COUNT
        self._list_sizes = np.zeros(2**BUCKET_BITS, np.int64)
        self._capacities = np.full(2**BUCKET_BITS, _MAX_DOUBLED_SIZE)
        self._page_buckets: dict[int, bytes] = {}

    def _get_list(self, bucket: int) -> tuple[Array, Array]:
        """Return writable views of the labels and codes of a list, valid until it is reallocated."""
        lists = self._index.invlists
        size = lists.list_size(bucket)
        codes = faiss.rev_swig_ptr(lists.get_codes(bucket), size * lists.code_size)
        return faiss.rev_swig_ptr(lists.get_ids(bucket), size), codes.reshape(size, CODE_BITS // 8)

    def _reserve_capacity(self, bucket: int, capacity: int) -> None:
        """FAISS has no `reserve`, but an empty list that is resized allocates exactly the new size."""
        lists, (labels, codes) = self._index.invlists, map(np.copy, self._get_list(bucket))
        for size in (0, capacity, 0):
            lists.resize(bucket, size)
        if len(labels):
            lists.add_entries(bucket, len(labels), faiss.swig_ptr(labels), faiss.swig_ptr(codes))
        self._capacities[bucket] = capacity

    def add_pages(self, page_ids: Sequence[int], descriptors: Sequence[bytes]) -> None:
        records = np.frombuffer(b"".join(descriptors), DESCRIPTOR_DTYPE)
        counts = [len(content) // DESCRIPTOR_DTYPE.itemsize for content in descriptors]
        labels = np.repeat(np.array(page_ids, np.int64), counts) << POSE_BITS | records["pose"]
        # Appending list by list avoids a cache miss for each descriptor.
        order = np.argsort(records["bucket"], kind="stable")
        arrays = records["code"][order], labels[order], records["bucket"][order].astype(np.int64)
        self._list_sizes += np.bincount(arrays[2], minlength=2**BUCKET_BITS)
        for bucket in np.flatnonzero(self._list_sizes > self._capacities).tolist():
            self._reserve_capacity(bucket, int(self._list_sizes[bucket]) * 9 // 8)
        self._index.add_core(len(records), *map(faiss.swig_ptr, arrays))  # type: ignore[attr-defined]
        for page_id, content in zip(page_ids, descriptors, strict=True):
            self._page_buckets[page_id] = np.frombuffer(content, DESCRIPTOR_DTYPE)["bucket"].tobytes()

    def remove_pages(self, page_ids: Sequence[int]) -> None:
        """Compact only the lists that hold the pages, because `remove_ids` would scan the whole index."""
        buckets = b"".join(self._page_buckets.pop(page_id, b"") for page_id in page_ids)
        lists, removed_ids = self._index.invlists, np.array(page_ids)
        for bucket in np.unique(np.frombuffer(buckets, np.uint16)).tolist():
            labels, codes = self._get_list(bucket)
            kept = np.flatnonzero(~np.isin(labels >> POSE_BITS, removed_ids))
            labels[: len(kept)], codes[: len(kept)] = labels[kept], codes[kept]
            lists.resize(bucket, len(kept))
            self._list_sizes[bucket] = len(kept)

    def _select_probes(self, projections: Array) -> Array:
        margins = np.abs(projections[:, :BUCKET_BITS])
        bits = np.argsort(margins, axis=1)[:, :_UNCERTAIN_BITS]
        costs = np.take_along_axis(margins, bits, axis=1) @ _FLIP_PATTERNS.T.astype(np.float32)
        best = np.argsort(costs, axis=1)[:, :_PROBE_COUNT]
        flips = np.take_along_axis((1 << bits) @ _FLIP_PATTERNS.T, best, axis=1)
        probes: Array = compute_buckets(projections)[:, None] ^ flips
        sizes = self._list_sizes[probes]
        if sizes.sum() > _MAX_SCANNED_CODES:
            order = np.argsort((sizes * np.arange(1, _PROBE_COUNT + 1)).ravel())
            probes.flat[order[sizes.flat[order].cumsum() > _MAX_SCANNED_CODES]] = -1
        return probes

    def find_hits(self, features: Features, neighbor_count: int) -> Hits:
        if not len(features.positions):
            return Hits(*np.empty((3, 0), np.int64))
        probes = self._select_probes(features.projections)
        distances, labels = self._index.search_preassigned(
            compute_codes(features.projections), neighbor_count, probes, None
        )
        similarities = np.exp(-((distances.clip(max=CODE_BITS).astype(np.float32) / _DISTANCE_SCALE) ** 2))
        weights = similarities - 0.9 * similarities[:, -1:]
        is_near = distances <= _MAX_DISTANCE
        return Hits(np.nonzero(is_near)[0], labels[is_near], weights[is_near])


def _keep_best(hits: Hits, keys: Array) -> Hits:
    """Keep the hit with the highest weight for each value of `keys`."""
    order = np.argsort(-hits.weights)
    return hits.select(order[np.unique(keys[order], return_index=True)[1]])


def _score_geometry(features: Features, hits: Hits) -> float:
    """Return the weight of the largest set of `hits`, all on one page, that could lie on one bent sheet."""
    stored, stored_axes = unpack_poses(hits.labels)
    observed, similarity = features.positions[hits.query_rows], features.axes[hits.query_rows] / stored_axes
    expected = (stored - stored[:, None]) * similarity[:, None]
    agrees = np.abs(observed - observed[:, None] - expected) <= 0.25 * np.abs(expected)
    agrees &= np.abs(similarity / similarity[:, None] - 1) < 0.45
    return float(((agrees & agrees.T) @ hits.weights).max())


def rank_by_geometry(features: Features, hits: Hits, excluded_pages: Collection[int] = ()) -> list[Candidate]:
    """Return the pages that share the most descriptors in a consistent arrangement, best first."""
    hits = hits.select(~np.isin(hits.pages, list(excluded_pages)))
    hits = _keep_best(hits, hits.labels)
    hits = _keep_best(hits, hits.pages << 20 | hits.query_rows)
    pages, page_rows = np.unique(hits.pages, return_inverse=True)
    rotations = np.angle(features.axes[hits.query_rows] / unpack_poses(hits.labels)[1])
    bins = np.floor(rotations * _ROTATION_BINS / (2 * np.pi)).astype(int) % _ROTATION_BINS
    totals = np.bincount(page_rows * _ROTATION_BINS + bins, hits.weights, len(pages) * _ROTATION_BINS)
    votes = totals.reshape(-1, _ROTATION_BINS)
    starts, candidates = np.searchsorted(page_rows, np.arange(len(pages) + 1)), []
    for row in np.argsort(-(votes + np.roll(votes, 1, axis=1)).max(axis=1))[:_VERIFIED_PAGES]:
        rows = np.arange(starts[row], starts[row + 1])
        best = hits.select(rows[np.argsort(-hits.weights[rows])[:_VERIFIED_HITS]])
        candidates.append(Candidate(int(pages[row]), _score_geometry(features, best)))
    return sorted(candidates, key=lambda candidate: -candidate.score)
