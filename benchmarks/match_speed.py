"""Time and memory of matching through HTTP, beside the peers and bare decoding. Linux only.

Name the parts to run: `peers` and `cores` (the default), `soak` for 5,000 requests, or `ocr`, which
needs `uv run --with rapidocr`.
"""

import argparse
import os
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from app.datasets.parsing.reader import open_dataset
from app.formats.images.pages import open_document
from app.matching.dataset_rules import DATASET_RULES
from app.matching.vision.page import LONG_SIDE_PX
from app.synthetic.pages.pairs import generate_sheet_pair
from app.synthetic.pages.phone import PhotoSettings, simulate_photo
from app.synthetic.pages.scanner import ScannerSettings, simulate_scan
from app.synthetic.pages.sheets import Design
from benchmarks.learn_sets import print_table
from benchmarks.memory import track_peak_memory
from tests.support.calls import encode_request
from tests.support.match_peers import compute_paper_orb, run_sift_script
from tests.support.servers import run_server

LARGE_PAIRS = 10
CORE_ROUNDS = 5
SOAK_REQUESTS = 5000
# An odd step alternates between true and wrong pairs.
REAL_PAIR_STEP, OCR_PAIR_STEP = 5, 11
PEER_COLUMNS = [
    "input",
    "pairs",
    "peer",
    "ms",
    "upload",
    "decoding",
    "the peer",
    "times faster",
    "peak MB",
]


@contextmanager
def start_service(core_count):
    """A fresh service that shares `core_count` cores with this process."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:core_count])
    try:
        with (
            tempfile.TemporaryDirectory() as directory,
            run_server(Path(directory, "store"), "--no-worker") as server,
            server.client() as client,
        ):
            yield server.process.pid, client
    finally:
        os.sched_setaffinity(0, allowed)


def prepare_request(client, pairs, path="/v1/match", prefix=b""):
    """Encoded before the timing starts. Bytes after each file's end make every upload unique."""
    files = [
        (field, prefix + file.read_bytes() + uuid.uuid4().bytes)
        for pair in pairs
        for field, file in zip(("mobile", "standard"), pair, strict=True)
    ]
    return encode_request(client, path, files=files)


def send_request(client, request):
    return client.send(request).raise_for_status().json()


def send_invalid_request(client, request):
    """The files are not images, so they are only received, hashed and rejected."""
    assert client.send(request).status_code == 415


def measure_seconds(action, *arguments):
    started = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - started


def decode_files(*paths):
    for path in paths:
        with open_document(path) as pages:
            for page in pages:
                page.render_at_least(LONG_SIDE_PX)


def generate_sheets(index):
    design = Design(("form", "table", "letter", "bubbles", "form")[index % 5], 7000 + index)
    return generate_sheet_pair(design, "refilled", np.random.default_rng([1, index]))


def write_large_pairs(directory):
    """12-megapixel photos with 300 dpi colour scans. Every second scan is the same form filled in anew."""
    pairs = []
    for index in range(LARGE_PAIRS):
        rng, sheets = np.random.default_rng([2, index]), generate_sheets(index)
        settings = replace(
            PhotoSettings.draw_random(rng), long_side=4032, margin=0.06, rotation_degrees=rng.normal(0, 3)
        )
        photo, standard = directory / f"photo-{index}.jpg", directory / f"scan-{index}.jpg"
        photo.write_bytes(simulate_photo(sheets[0].draw(300), rng, replace(settings, jpeg_quality=92)))
        standard.write_bytes(simulate_scan(sheets[index % 2].draw(300), 300, rng, ScannerSettings()))
        Image.open(standard).convert("RGB").save(standard, quality=85, dpi=(300, 300))
        pairs.append((photo, standard))
    return pairs


def list_real_pairs():
    if not (data := os.environ.get("SAMPLEWISE_REFERENCE_DATA")):
        print("Without SAMPLEWISE_REFERENCE_DATA, `scan-pairs` is left out.\n")
        return []
    directory = Path(data, "scan-pairs")
    with open_dataset(directory, "scan_pair", DATASET_RULES) as dataset:
        return [
            (directory / files["mobile"], directory / files["standard"])
            for files in dataset.files[::REAL_PAIR_STEP]
        ]


def measure_beside_peer(title, pairs, peer_name, peer):
    with start_service(1) as (pid, client), track_peak_memory(pid) as peak:
        send_request(client, prepare_request(client, pairs[:1]))
        # Pair by pair, so that a change in the machine's speed affects all equally.
        times = [
            (
                measure_seconds(send_request, client, prepare_request(client, [pair])),
                measure_seconds(send_invalid_request, client, prepare_request(client, [pair], prefix=b"?")),
                measure_seconds(decode_files, *pair),
                measure_seconds(peer, *pair),
            )
            for pair in pairs
        ]
    means = 1000 * np.mean(times, axis=0)
    times_ms = (f"{mean:.0f}" for mean in means)
    return title, len(pairs), peer_name, *times_ms, f"{means[-1] / means[0]:.1f}", f"{peak.largest_mb:.0f}"


def compare_with_peers(large_pairs):
    cases = [
        ("`scan-pairs`", list_real_pairs(), "SIFT script", run_sift_script),
        ("12 MP photo, 300 dpi scan (generated)", large_pairs, "the paper's ORB", compute_paper_orb),
    ]
    print_table(PEER_COLUMNS, (measure_beside_peer(*case) for case in cases if case[1]))


def compare_with_ocr(_large_pairs):
    from rapidocr import RapidOCR

    engine = RapidOCR(
        params={"Global.log_level": "error", "EngineConfig.onnxruntime.intra_op_num_threads": 1}
    )

    def read_files(*paths):
        return [engine(path) for path in paths]

    print_table(
        PEER_COLUMNS,
        [measure_beside_peer("`scan-pairs`", list_real_pairs()[::OCR_PAIR_STEP], "RapidOCR", read_files)],
    )


def measure_throughput(core_count, pairs):
    """With two requests waiting for each core, and as one batch."""
    with start_service(core_count) as (_, client), ThreadPoolExecutor(2 * core_count) as threads:

        def send_all(requests):
            return list(threads.map(lambda request: send_request(client, request), requests))

        send_all([prepare_request(client, [pair]) for pair in pairs[:8]])
        singly = measure_seconds(send_all, [prepare_request(client, [pair]) for pair in pairs])
        together = measure_seconds(send_request, client, prepare_request(client, pairs, "/v1/match/batch"))
    return len(pairs) / np.array([singly, together])


def compare_core_counts(large_pairs):
    # In turns, since the machine's speed drifts.
    rounds = [[measure_throughput(count, large_pairs * 4) for count in (1, 2)] for _ in range(CORE_ROUNDS)]
    rows = zip(("`/v1/match`, in parallel", "`/v1/match/batch`"), *np.median(rounds, axis=0), strict=True)
    print_table(
        ("route", "pairs/s on 1 core", "on 2 cores", "ratio"),
        ((route, f"{slow:.1f}", f"{fast:.1f}", f"{fast / slow:.2f}") for route, slow, fast in rows),
    )


def run_soak_test(large_pairs):
    def iterate_rows():
        pairs, step = cycle(large_pairs), SOAK_REQUESTS // 10
        with start_service(2) as (pid, client), ThreadPoolExecutor(4) as threads:
            for sent in range(step, SOAK_REQUESTS + 1, step):
                with track_peak_memory(pid) as peak:
                    list(
                        threads.map(
                            lambda pair: send_request(client, prepare_request(client, [pair])),
                            islice(pairs, step),
                        )
                    )
                yield f"{sent - step + 1} to {sent}", f"{peak.largest_mb:.0f}", f"{peak.total_mb:.0f}"

    print_table(("requests", "peak MB of the largest process", "of all processes"), iterate_rows())


def main():
    parts = {
        "peers": compare_with_peers,
        "cores": compare_core_counts,
        "soak": run_soak_test,
        "ocr": compare_with_ocr,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", type=lambda name: parts[name], default=[compare_with_peers, compare_core_counts]
    )
    chosen = parser.parse_args().parts
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as directory:
        large_pairs = write_large_pairs(Path(directory))
        for part in chosen:
            part(large_pairs)


if __name__ == "__main__":
    main()
