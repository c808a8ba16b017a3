"""Mutated and generated requests, and input past each limit, against a real server.

uv run python -m benchmarks.robustness [mutation] [schema] [limits] [--count 10000]
"""

import argparse
import gzip
import io
import json
import socket
import sys
import tempfile
import time
import zipfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from app.core.settings import MEBIBYTE, Settings
from app.forecast.series import model as series
from app.formats.images import source as pages_source
from app.formats.meshes.triangles import MAX_TRIANGLES
from app.formats.tables import archives
from app.formats.tables import reader as tables
from app.matching.routes import MAX_BATCH_PAIRS
from benchmarks.learn_sets import get_reference_directory
from tests.stored.stores import serve_stored_release
from tests.support.calls import build_zip
from tests.support.mutated_requests import generate_mutated_requests
from tests.support.page_files import build_png_with_declared_size, encode_pages
from tests.support.schema_check import run_schemathesis

MEMORY_CAP_BYTES = 1024 * MEBIBYTE


def benchmark_mutation(directory, options):
    outcomes, slowest = defaultdict(Counter), defaultdict(float)
    with serve_stored_release(directory, "--no-worker") as server, server.client(timeout=300) as client:
        hips = [path.read_bytes() for path in sorted(get_reference_directory().glob("whole-hips/*.ply"))]
        requests = generate_mutated_requests(server, options.count, options.seed, hips)
        for index, (family, request) in enumerate(requests):
            response = client.post(**request)
            code = response.json().get("code")
            outcome = (
                code if code in ("time_limit", "processing_crashed") else f"{response.status_code // 100}xx"
            )
            outcomes[family][outcome] += 1
            slowest[family] = max(slowest[family], response.elapsed.total_seconds())
            if outcome not in ("2xx", "4xx"):
                print(f"request {index} ({family}, {request['url']}): {response.text}", file=sys.stderr)
        print(*(line for line in server.log.read_text().splitlines() if "exception" in line), file=sys.stderr)
    print(
        "| mutated | accepted | rejected | decoder crashes | timeouts | 5xx | slowest |\n" + "|---" * 7 + "|"
    )
    for family, counts in outcomes.items():
        cells = (counts[name] for name in ("2xx", "4xx", "processing_crashed", "time_limit", "5xx"))
        print("|", " | ".join([family, *map(str, cells), f"{slowest[family]:.1f} s"]), "|")
    return not any(counts["5xx"] or counts["time_limit"] for counts in outcomes.values())


def benchmark_schema(directory, options):
    with serve_stored_release(directory, "--no-worker") as server:
        run = run_schemathesis(server, f"--max-examples={options.examples}")
    print(run.stdout)
    return run.returncode == 0


def _build_zip_bomb():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as members:
        members.writestr("labels.csv", "mesh,target\na,1\nb,2\n")
        with members.open("a", "w", force_zip64=True) as member:
            member.writelines([bytes(MEBIBYTE)] * 2048)
    return archive.getvalue()


def _generate_oversized_requests(page):
    def build_match_request(mobile):
        return {"url": "/v1/match", "files": {"mobile": mobile, "standard": page}}

    def build_dataset_request(kind, content):
        return {"url": "/v1/datasets", "data": {"name": "big", "kind": kind}, "files": {"file": content}}

    def build_json_request(url, body):
        return {"url": url, "content": json.dumps(body), "headers": {"Content-Type": "application/json"}}

    pages = [np.zeros((8, 8), np.uint8)] * (pages_source.MAX_PAGES + 1)
    yield "pixels on a page", build_match_request(build_png_with_declared_size(17_000, 17_000))
    yield "pages in a TIFF", build_match_request(encode_pages(pages, "TIFF"))
    yield "pages in a PDF", build_match_request(encode_pages(pages, "PDF"))
    yield "pairs in a batch", {"url": "/v1/match/batch", "files": [("mobile", b"x")] * (MAX_BATCH_PAIRS + 1)}
    header = (
        "ply\nformat binary_little_endian 1.0\nelement vertex 3\n"
        + "".join(f"property float {axis}\n" for axis in "xyz")
        + f"element face {MAX_TRIANGLES + 1}\nproperty list uchar int vertex_indices\nend_header\n"
    )
    yield "triangles", {"url": "/v1/features/mesh", "files": {"mesh": header.encode() + bytes(100)}}
    yield (
        "files in a ZIP",
        build_dataset_request("mesh", build_zip(dict.fromkeys(map(str, range(archives.MAX_FILES + 1)), ""))),
    )
    yield "unpacked size of a ZIP", build_dataset_request("mesh", _build_zip_bomb())
    yield "unpacked size of a table", build_dataset_request("vector", gzip.compress(b"1,2\n" * 2**22) * 160)
    columns = ",".join(f"x{index}" for index in range(tables.MAX_COLUMNS + 1))
    yield "columns", build_dataset_request("vector", f"target,{columns}\n".encode() * 3)
    oversized_prediction = {"records": [{"values": [1]}] * 100_001}
    yield (
        "records in a prediction",
        build_json_request("/v1/models/sample-two-linear/predict", oversized_prediction),
    )
    yield (
        "values in a series",
        build_json_request("/v1/erml/forecast", {"values": [1] * 100_001, "step": 1, "horizon": 1}),
    )
    yield (
        "a pasted series",
        build_json_request("/v1/erml/forecast", {"text": "1\n" * series.MAX_SERIES_CHARS, "horizon": 1}),
    )
    oversized_problem = {
        "features": [[0.5] * 1000] * 1000,
        "targets": [1] * 1000,
        "bounds": [-1, 1],
        "documents": [],
    }
    yield "an ERML problem", build_json_request("/v1/erml/classify", oversized_problem)


def _send_content_length(server, url, media_type, size):
    head = f"POST {url} HTTP/1.1\r\nHost: localhost\r\n"
    head += f"Content-Type: {media_type}\r\nContent-Length: {size}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", server.port), timeout=10) as connection:
        started = time.perf_counter()
        connection.sendall(head.encode())
        return int(connection.recv(12)[9:]), time.perf_counter() - started


def benchmark_limits(directory, options):
    cap, settings, rows = ("prlimit", f"--data={MEMORY_CAP_BYTES}"), Settings(), []
    with serve_stored_release(directory, "--no-worker", prefix=cap) as server, server.client() as client:
        page = (directory / "standard").read_bytes()
        client.post("/v1/match", files={"mobile": page, "standard": page}).raise_for_status()
        for name, request in _generate_oversized_requests(page):
            response = client.post(**request)
            rows.append(
                (name, response.status_code, response.json().get("code"), response.elapsed.total_seconds())
            )
        for name, url, media_type, limit in (
            ("bytes of JSON", "/v1/features/sample", "application/json", settings.max_json_bytes),
            ("bytes of an upload", "/v1/match", "multipart/form-data; boundary=x", settings.max_upload_bytes),
            (
                "bytes of a dataset",
                "/v1/datasets",
                "multipart/form-data; boundary=x",
                settings.max_dataset_bytes,
            ),
        ):
            status, seconds = _send_content_length(server, url, media_type, limit + 1)
            rows.append((name, status, "limit_exceeded", seconds))
    print("| exceeded limit | status | code | latency |\n|---|---|---|---|")
    for name, status, code, seconds in rows:
        print(f"| {name} | {status} | {code} | {seconds * 1000:.0f} ms |")
    return all(status in (413, 422) and code != "processing_crashed" and s < 1 for _, status, code, s in rows)


def main():
    parts = {
        part.__name__.removeprefix("benchmark_"): part
        for part in (benchmark_limits, benchmark_schema, benchmark_mutation)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*parts])
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--examples", type=int, default=50, help="Schemathesis examples per operation.")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    passed = []
    for name in options.parts:
        with tempfile.TemporaryDirectory() as directory:
            passed.append(parts[name](Path(directory), options))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
