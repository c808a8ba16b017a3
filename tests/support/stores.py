"""Empty stores on either backend, and small datasets for them, for tests and benchmarks."""

import os
import subprocess
import time
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import sqlalchemy as sa
from obstore.store import LocalStore, S3Store

from app.core.settings import Settings
from app.synthetic.bones import generate_bone_stl
from tests.support.servers import SAMPLEWISE, run_server, wait_until

# `source .ci/services` sets these, with credentials for the S3 server that it starts.
_SERVICES = ("SAMPLEWISE_TEST_DATABASE_URL", "SAMPLEWISE_TEST_STORE", "AWS_ENDPOINT", "AWS_SECRET_ACCESS_KEY")
BACKENDS = ["sqlite", "postgres"] if all(map(os.environ.get, _SERVICES)) else ["sqlite"]


@dataclass
class StoreHandle:
    directory: Path
    settings: Settings

    @property
    def variables(self):
        return {
            "SAMPLEWISE_STORE": self.settings.store,
            "SAMPLEWISE_DATABASE_URL": self.settings.database_url,
        }

    @property
    def log(self):
        return self.directory.with_suffix(".log")

    def server(self, *arguments, **options):
        return run_server(self.directory, *arguments, **self.variables, **options)

    def command(self, *arguments, prefix=(), **variables):
        """Run a `samplewise` process on this store, with its output in `log`."""
        self.directory.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            environment = os.environ | self.variables | variables
            return subprocess.Popen(
                [*prefix, SAMPLEWISE, *arguments], env=environment, stdout=log, stderr=log
            )

    def open_object_store(self):
        location = f"{self.settings.store}/files"
        return LocalStore(location) if self.settings.store_is_local else S3Store.from_url(location)

    def stored_hashes(self):
        return {entry["path"].rpartition("/")[2] for entry in self.open_object_store().list().collect()}


@contextmanager
def create_empty_store(backend, directory):
    """`sqlite` is SQLite with a directory; `postgres` is PostgreSQL with S3."""
    if backend == "sqlite":
        yield StoreHandle(directory, Settings(store=str(directory), database_url=""))
        return
    name = f"test_{uuid.uuid4().hex}"
    url = sa.make_url(os.environ["SAMPLEWISE_TEST_DATABASE_URL"])
    server = sa.create_engine(
        url.set(drivername="postgresql+psycopg"), isolation_level="AUTOCOMMIT", poolclass=sa.NullPool
    )
    with server.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
    try:
        database_url = url.set(database=name).render_as_string(hide_password=False)
        bucket = f"{os.environ['SAMPLEWISE_TEST_STORE']}/{name}"
        yield StoreHandle(directory, Settings(store=bucket, database_url=database_url))
    finally:
        with server.connect() as connection:
            connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")


def build_vector_table(rows=60, seed=0, slope=3.0):
    """The target is `slope` times the first feature, plus a little noise."""
    random = np.random.default_rng(seed)
    features = random.normal(size=(rows, 2))
    targets = slope * features[:, 0] + random.normal(0, 0.1, rows)
    lines = (f"{a:.5f},{b:.5f},{target:.5f}\n" for (a, b), target in zip(features, targets, strict=True))
    return ("a,b,target\n" + "".join(lines)).encode()


def build_bone_files(count=8, seed=0, edge_mm=1.5):
    ages = {f"bone-{number}.stl": 20 + 60 * number // count for number in range(count)}
    labels = "mesh,target\n" + "".join(f"{name},{age}\n" for name, age in ages.items())
    bones = {
        name: generate_bone_stl(age, seed=1000 * seed + number, edge_mm=edge_mm)
        for number, (name, age) in enumerate(ages.items())
    }
    return {"labels.csv": labels, **bones}


def submit_job(client, **request):
    return client.post("/v1/jobs", json={"type": "train", **request}).raise_for_status().json()["id"]


def wait_until_running(client, job_id):
    """Wait until the job reaches a stage that reports a step count."""

    def is_running():
        job = client.get(f"/v1/jobs/{job_id}").raise_for_status().json()
        assert job["state"] in ("queued", "running"), job
        return job["progress"]["total"]

    wait_until(is_running, 300, f"job {job_id} to start")


def find_busiest_job_process(server):
    job_processes = [
        child
        for child in psutil.Process(server.process.pid).children(recursive=True)
        if child.nice() > psutil.Process().nice()
    ]
    before = {child: child.cpu_times().user for child in job_processes}
    time.sleep(0.5)
    return max(job_processes, key=lambda child: child.cpu_times().user - before[child])
