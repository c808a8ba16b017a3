"""Workloads of listings, and the start-up times of the server and the CLI."""

import subprocess
import sys
from contextlib import ExitStack, closing
from functools import partial

import sqlalchemy as sa

from app.storage import tables
from app.storage.database import Database
from benchmarks.learn_sets import print_table
from benchmarks.speed.inputs import encode_scan, generate_photo, unique_names
from benchmarks.speed.learning import run_training, upload_gamma_dataset
from benchmarks.speed.timing import Workload, format_duration, measure_median_seconds
from samplewise import Client
from tests.support.servers import SAMPLEWISE, run_server

_ENTRY_COUNT = 10_000
_UNIQUE_COLUMNS = {
    tables.datasets: ["name"],
    tables.models: ["name"],
    tables.model_versions: ["name", "job"],
    tables.aliases: ["name"],
    tables.jobs: ["public_id", "idempotency_key"],
    tables.matches: ["public_id"],
    tables.documents: ["public_id"],
    tables.audit_log: [],
}


def _fill_store(store, client):
    """Create one entry of each listed kind, and copy its row, which avoids training thousands of models."""
    client.match(generate_photo(0), encode_scan(0), keep="all")
    client.add_document("listed", "scan", encode_scan(0))
    run_training(client, upload_gamma_dataset(client, 500).name, "listed", learner="linear")
    with (
        closing(Database(f"sqlite:///{store / 'samplewise.db'}")) as database,
        database.begin_serialized_transaction() as connection,
    ):
        for table, columns in _UNIQUE_COLUMNS.items():
            newest_first = table.select().order_by(sa.text("rowid DESC")).limit(1)
            row = connection.execute(newest_first).one()._asdict()
            row.pop("id", None)
            copies = [row | dict.fromkeys(columns, f"{number:032x}") for number in range(_ENTRY_COUNT)]
            connection.execute(table.insert(), copies)


def define_listings(server, client, directory):
    _fill_store(server.store, client)

    def build_listing(method, command, scale):
        limit = 1000 * scale

        def list_entries():
            assert len(list(method(limit=limit))) == limit

        return Workload(list_entries, command=command and (*command, f"--limit={limit}"))

    for title, method, command in (
        ("models", client.list_models, ("models", "list")),
        ("datasets", client.list_datasets, ()),
        ("jobs", client.list_jobs, ()),
        ("stored matches", client.list_matches, ("reviews", "list")),
        ("documents", partial(client.list_documents, "listed"), ("collections", "list", "listed")),
        ("audit entries", client.list_audit_entries, ()),
    ):
        yield f"1,000 {title}", partial(build_listing, method, command)


def print_start_up(directory):
    photo, scan, servers = generate_photo(0), encode_scan(0), ExitStack()

    def serve_first_match():
        server = servers.enter_context(run_server(directory / next(unique_names)))
        with Client(server.url) as client:
            client.match(photo, scan)

    def bind_command(*command):
        return partial(subprocess.run, command, check=True, capture_output=True)

    server_libraries = "alembic, cv2, dbos, faiss, fastapi, onnxruntime, scipy.stats, sqlalchemy, uvicorn"
    cases = (
        ("`serve` to its first match", serve_first_match, server_libraries),
        ("`samplewise --help`", bind_command(SAMPLEWISE, "--help"), "httpx, pydantic.main, typer"),
    )

    def measure_case(title, action, libraries):
        baseline = bind_command(sys.executable, "-c", f"import {libraries}")
        # The server stops after the measurement, because the CPU time of its orphaned processes is lost.
        with servers:
            timings = measure_median_seconds(action, baseline, min_rounds=1, max_rounds=3)
        return title, *(format_duration(seconds) for seconds, _ in timings)

    print_table(("start-up", "time", "importing the libraries"), (measure_case(*case) for case in cases))
