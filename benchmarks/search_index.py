"""Lookup time and memory of the index alone, filled up with perturbed descriptors.

DIRECTORY is that of `benchmarks.search`, after a run.
"""

import argparse
import resource
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import sqlalchemy as sa

from app.core.settings import Settings
from app.formats.images.pages import open_document
from app.search.descriptors import (
    BUCKET_BITS,
    DESCRIPTOR_DTYPE,
    MAX_STORED_KEYPOINTS,
    extract_features,
    render_thumbnail,
)
from app.search.index import PageIndex, rank_by_geometry
from app.search.ranking import NEIGHBOR_COUNT, QUERY_KEYPOINTS, USUAL_SCALES
from app.storage.store import Store
from app.storage.tables import collections, document_pages, documents
from benchmarks.learn_sets import print_table
from benchmarks.match_accuracy import format_fraction
from benchmarks.search import list_queries

BATCH_PAGES = 5000


def generate_batch(pool, rng):
    """Draw descriptors from `pool`, and flip each code bit with probability 1/8 and one bucket bit."""
    records = pool[rng.integers(len(pool), size=BATCH_PAGES * MAX_STORED_KEYPOINTS)]
    flips = np.bitwise_and.reduce(rng.bit_generator.random_raw((3, len(records))))
    records["code"] ^= flips.view(np.uint8).reshape(-1, 8)
    records["bucket"] ^= 1 << rng.integers(BUCKET_BITS, size=len(records), dtype=np.uint16)
    return [page.tobytes() for page in records.reshape(BATCH_PAGES, -1)]


def get_layout(name):
    kind, number, *_ = name.split("-")
    return {"form": "form", "text": name}.get(kind, number)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--pages", type=int, default=1_000_000)
    options = parser.parse_args()
    query = sa.select(documents.c.public_id, document_pages.c.descriptors).select_from(
        document_pages.join(documents)
    )
    query = query.join(collections, collections.c.id == documents.c.collection_id).where(
        collections.c.name == "large"
    )
    settings = Settings(store=str(options.directory / "store"), database_url="")
    with closing(Store(settings)) as store, store.database.begin_snapshot() as connection:
        names, descriptors = zip(*connection.execute(query), strict=True)
    index, rng, build_seconds = PageIndex(), np.random.default_rng(0), 0
    index.add_pages(range(len(names)), descriptors)
    pool = np.frombuffer(b"".join(descriptors), DESCRIPTOR_DTYPE)
    for start in range(len(names), options.pages, BATCH_PAGES):
        batch, started_at = generate_batch(pool, rng)[: options.pages - start], time.process_time()
        index.add_pages(range(start, start + len(batch)), batch)
        build_seconds += time.process_time() - started_at
    milliseconds, is_found = [], []
    for item in list_queries(options.directory, 40)[::2]:
        with open_document(item.photo) as pages:
            features = extract_features(render_thumbnail(pages[0]), USUAL_SCALES, QUERY_KEYPOINTS)
        started_at = time.process_time()
        best = rank_by_geometry(features, index.find_hits(features, NEIGHBOR_COUNT))[0].page_id
        milliseconds.append(1000 * (time.process_time() - started_at))
        is_found.append(best < len(names) and get_layout(names[best]) == get_layout(item.expected))
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print_table(
        ["pages", "median CPU ms", "maximum", "peak memory, GB", "building, CPU s", "right layout first"],
        [
            [
                options.pages,
                round(np.median(milliseconds)),
                round(max(milliseconds)),
                f"{peak_gb:.1f}",
                round(build_seconds),
                format_fraction(is_found),
            ]
        ],
    )


if __name__ == "__main__":
    main()
