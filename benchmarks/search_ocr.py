"""The search beside OCR with BM25, on a subset of the pages of `benchmarks.search`.

    apt install tesseract-ocr tesseract-ocr-rus
    uv run --with rapidocr --with bm25s python -m benchmarks.search_ocr DIRECTORY

Tesseract reads the scans. Each file's text and CPU time are cached in DIRECTORY.
"""

import argparse
import hashlib
import json
import os
import re
import subprocess
import time
from contextlib import closing
from functools import cache
from pathlib import Path

import bm25s
import cv2
import numpy as np
from rapidocr import RapidOCR

from app.core.settings import Settings
from app.repositories import Repositories
from app.search.catalog import CatalogCache
from benchmarks.learn_sets import print_table
from benchmarks.match_accuracy import format_fraction
from benchmarks.search import list_queries, search_photo
from benchmarks.search_store import add_pages, get_file, list_real_scans

# One variant with a replaced digit, and one with a replaced word.
VARIANT_COUNT = 2
TOKEN_PATTERNS = {"words": r"\w+", "character trigrams": r"(?=(\w{3}))"}


def select_page_names(queries, page_count):
    """The scans of `queries`, then their variants, then fillings of the form."""
    scans = list(dict.fromkeys(query.expected for query in queries))
    variants = [
        f"{name.replace('real', 'variant')}-{index}"
        for index in range(VARIANT_COUNT)
        for name in scans
        if "real" in name
    ]
    fillings = [f"form-{number}" for number in range(page_count)]
    return sorted(list(dict.fromkeys(scans + variants + fillings))[:page_count], key=lambda name: name[::-1])


def get_language(name):
    kind, number, *_ = name.split("-")
    return "rus" if kind != "form" and "phone-scan" in list_real_scans()[int(number)].parts else "eng"


def read_scan_with_tesseract(path, language, options=()):
    command = ["tesseract", path, "-", "-l", language, "-c", "tessedit_do_invert=0", *options]
    environment = os.environ | {"OMP_THREAD_LIMIT": "1"}
    return subprocess.run(command, capture_output=True, text=True, check=True, env=environment).stdout


def read_photo_with_tesseract(path, language):
    """Detect the orientation, and use Sauvola's local threshold against shadows."""
    return read_scan_with_tesseract(path, language, ["--psm", "1", "-c", "thresholding_method=2"])


@cache
def load_rapidocr():
    return RapidOCR(params={"Global.log_level": "error", "EngineConfig.onnxruntime.intra_op_num_threads": 1})


def read_photo_with_rapidocr(path, _language):
    return " ".join(load_rapidocr()(cv2.imread(str(path))).txts or ())


PHOTO_ENGINES = {"Tesseract": read_photo_with_tesseract, "RapidOCR": read_photo_with_rapidocr}


def read_cached_text(directory, read_text, path, name):
    """Return the text of `path`, which shows the page `name`, and the CPU seconds that `read_text` took."""
    cache_path = directory / read_text.__name__ / hashlib.sha256(path.read_bytes()).hexdigest()
    if not cache_path.exists():
        started_at = sum(os.times()[:4])
        text = read_text(path, get_language(name))
        cache_path.parent.mkdir(exist_ok=True)
        cache_path.write_text(json.dumps([text, sum(os.times()[:4]) - started_at]))
    return json.loads(cache_path.read_text())


def build_row(method, queries, found_names, seconds):
    is_right = np.equal(found_names, [query.expected for query in queries])
    is_real = np.array(["real" in query.kind for query in queries])
    return [method, *map(format_fraction, (is_right[is_real], is_right[~is_real])), f"{np.mean(seconds):.2f}"]


def measure_ocr(directory, engine, names, queries):
    scans = [
        read_cached_text(directory, read_scan_with_tesseract, get_file(directory, name), name)[0]
        for name in names
    ]
    read_text = PHOTO_ENGINES[engine]
    photos, seconds = zip(
        *(read_cached_text(directory, read_text, query.photo, query.expected) for query in queries),
        strict=True,
    )
    for tokens, pattern in TOKEN_PATTERNS.items():
        retriever = bm25s.BM25()
        retriever.index([re.findall(pattern, text.lower()) for text in scans], show_progress=False)
        scores = [retriever.get_scores(re.findall(pattern, text.lower()) or ["-"]) for text in photos]
        found_names = [names[row.argmax()] for row in scores]
        yield build_row(f"{engine}, BM25 of {tokens}", queries, found_names, seconds)


def measure_search(directory, collection, names, queries):
    with closing(Repositories(Settings(store=str(directory / "store"), database_url=""))) as store:
        add_pages(store, directory, {collection: names})
        catalogs = CatalogCache(store)
        # The first search loads the networks and the index.
        search_photo(catalogs, collection, queries[0].photo)
        started_at = time.process_time()
        responses = [search_photo(catalogs, collection, query.photo) for query in queries]
        seconds = (time.process_time() - started_at) / len(queries)
    found_names = [response.results[0].document if response.results else "" for response in responses]
    return build_row("search", queries, found_names, seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--pages", type=int, default=200)
    parser.add_argument("--step", type=int, default=6, help="Use every nth photo.")
    parser.add_argument("--engine", choices=PHOTO_ENGINES, default="Tesseract", help="What reads the photos.")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    directory, collection = options.directory, f"ocr-{options.pages}-{options.step}"
    queries = list_queries(directory, 40)[:: options.step]
    names = select_page_names(queries, options.pages)
    print_table(
        [f"{len(names)} pages", "first result right, real", "simulated form", "CPU s per photo"],
        [
            *measure_ocr(directory, options.engine, names, queries),
            measure_search(directory, collection, names, queries),
        ],
    )


if __name__ == "__main__":
    main()
