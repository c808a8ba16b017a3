"""Accuracy and CPU time of the search, in one process. The collections are kept in DIRECTORY between runs.

Parts: `present` searches for stored scans, `absent` after deleting them, and `cost` compares CPU times.
"""

import argparse
import time
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from app.audit.repository import Caller
from app.core.settings import Settings
from app.matching.builtin import SCAN_MATCH_PATH
from app.matching.builtin.install import SCAN_MATCH
from app.matching.parameters import MatchParameters
from app.matching.service import match_files
from app.registry.model_cache import ModelReference
from app.repositories import Repositories
from app.search.catalog import CatalogCache
from app.search.confirmation import search_file
from app.search.descriptors import describe_file
from app.search.repository import CollectionRepository
from app.search.schemas import SearchQuery
from benchmarks.learn_sets import get_reference_directory, print_table
from benchmarks.match_accuracy import format_fraction
from benchmarks.search_store import SIZES, add_pages, get_file, list_page_names, list_real_scans
from tools.matcher_training.reference_pairs import TEST_GROUPS, read_pairs

MODEL = ModelReference(name=SCAN_MATCH, version=1)


@dataclass(frozen=True)
class Query:
    kind: str
    photo: Path
    expected: str


def list_queries(directory, form_count):
    scans = list_real_scans()
    return [
        Query(
            "real, held out" if pair.group in TEST_GROUPS else "real, tuned on",
            pair.mobile,
            f"real-{scans.index(pair.standard)}",
        )
        for pair in read_pairs(get_reference_directory() / "scan-pairs/labels.csv")
        if pair.is_true
    ] + [
        Query("simulated form", get_file(directory, f"photo-{number}"), f"form-{number}")
        for number in range(form_count)
    ]


def search_photo(catalogs, collection, photo):
    with catalogs.open_catalog(collection) as catalog:
        return search_file(catalog, SCAN_MATCH_PATH, MODEL, photo, SearchQuery(), Path()).response


def measure_cpu_seconds(function, *arguments):
    started_at = time.process_time()
    function(*arguments)
    return time.process_time() - started_at


def measure_accuracy(catalogs, queries, is_present):
    outcomes = defaultdict(list)
    for query in queries:
        response = search_photo(catalogs, "large", query.photo)
        is_right = bool(response.results) and response.results[0].document == query.expected
        is_match = response.decision == "match"
        outcomes[query.kind].append((is_right, is_match and is_right, is_match and not is_right))
        if not is_right if is_present else is_match:
            found = [(result.document, result.decision) for result in response.results[:4]]
            print(query.photo.name, query.expected, found, flush=True)
    print_table(
        [
            "scan stored" if is_present else "scan removed",
            "first result right",
            "right `match`",
            "wrong `match`",
        ],
        [[kind, *map(format_fraction, zip(*flags, strict=True))] for kind, flags in outcomes.items()],
    )


def measure_cost(catalogs, directory, queries):
    seconds = defaultdict(list)
    for query in queries[:1] + queries:
        scan = get_file(directory, query.expected)
        paths = {"mobile": [query.photo], "standard": [scan]}
        calls = [
            (match_files, SCAN_MATCH_PATH, MODEL, paths, MatchParameters()),
            *((search_photo, catalogs, collection, query.photo) for collection in SIZES),
            (describe_file, scan),
        ]
        seconds[query.kind.partition(",")[0]].append([measure_cpu_seconds(*call) for call in calls])
    # The first round loaded the networks and the indexes.
    del next(iter(seconds.values()))[0]
    print_table(
        ["mean CPU ms", "photos", "match", *(f"search, {name}" for name in SIZES), "describing the scan"],
        [
            [kind, len(rows), *np.rint(1000 * np.mean(rows, axis=0)).astype(int)]
            for kind, rows in seconds.items()
        ],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("parts", nargs="*", default=["present", "cost", "absent"])
    parser.add_argument("--text-pages", type=int, default=SIZES["large"][0])
    parser.add_argument("--form-photos", type=int, default=100)
    parser.add_argument("--step", type=int, default=1, help="Use every nth photo.")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    directory = options.directory
    with closing(Repositories(Settings(store=str(directory / "store"), database_url=""))) as store:
        add_pages(
            store,
            directory,
            {
                name: list_page_names(min(texts, options.text_pages), forms)
                for name, (texts, forms) in SIZES.items()
            },
        )
        catalogs, queries = CatalogCache(store), list_queries(directory, options.form_photos)[:: options.step]
        if "present" in options.parts:
            measure_accuracy(catalogs, queries, is_present=True)
        if "cost" in options.parts:
            measure_cost(catalogs, directory, queries[::10])
        if "absent" in options.parts:
            # The next run adds them again.
            for document_id in {query.expected for query in queries}:
                CollectionRepository(store).delete_document(Caller(), "large", document_id)
            measure_accuracy(catalogs, queries, is_present=False)


if __name__ == "__main__":
    main()
