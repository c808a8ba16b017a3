"""Jobs survive the loss of their worker, an upgrade and a restore."""

import sqlite3
import tarfile
import threading
import time
from contextlib import closing

import psutil
import pytest
from pydantic import BaseModel

from app.audit.repository import Caller
from app.core.errors import Unavailable
from app.core.process_pool import ProcessCrashed
from app.core.settings import Settings
from app.jobs import recovery, worker, workflows
from app.jobs.context import Interrupted, JobFinished, JobHandler
from app.jobs.queue import ACTIVE_STATUSES, JobQueue
from app.repositories import Repositories
from app.storage.backup import create_backup, restore_backup
from tests.stored.stores import ARCHIVES
from tests.support.calls import upload_dataset, wait_for_job
from tests.support.servers import run_server, wait_until
from tests.support.stores import build_vector_table, submit_job, wait_until_running


class CountResult(BaseModel):
    count: int


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def create_job(queue):
    queue.connect()
    with queue.database.begin_serialized_transaction() as connection:
        return queue.create_job(connection, Caller(), type="count", request={}).id


def wait_until_finished(queue, job_id):
    wait_until(lambda: queue.get_job(job_id).finished_at, what="the job to finish")
    return queue.get_job(job_id)


def complete_job(context, count=1):
    context.complete_job(lambda _: CountResult(count=count))


def start_worker(settings, run=complete_job):
    return worker.run_worker(settings, {"count": JobHandler("count", CountResult, run)}, {})


@pytest.fixture
def queue(store, monkeypatch):
    """A queue of the job type `count`, which has no dataset, with short worker intervals."""
    monkeypatch.setattr(worker, "_HEARTBEAT_INTERVAL_SECONDS", 0.05)
    monkeypatch.setattr(worker, "_MAINTENANCE_INTERVAL_SECONDS", 0.1)
    monkeypatch.setattr(worker, "_GRACE_SECONDS", 0.5)
    handlers = {"count": JobHandler("count", CountResult, complete_job)}
    with (
        closing(Repositories(store.settings)) as opened,
        closing(JobQueue(opened.database, handlers, {})) as queue,
    ):
        yield queue


def test_killed_worker_job_registers_one_version_and_cancelled_job_leaves_no_workflow(store, queue):
    with store.server(SAMPLEWISE_PROCESSES=1) as server, server.client() as client:
        upload_dataset(client, "d", "vector", build_vector_table(300))
        cancelled_id = submit_job(client, dataset="d", model="cancelled", budget=100)
        wait_until_running(client, cancelled_id)
        job_id = submit_job(client, dataset="d", model="m", budget=0.05)
        wait_until_running(client, job_id)
        children = psutil.Process(server.process.pid).children(recursive=True)
        server.process.kill()
    wait_until(lambda: all(map(has_exited, children)), what="the orphaned processes to exit")

    queue.cancel_job(Caller(), cancelled_id)
    assert [w.workflow_id for w in queue.list_workflows(status=ACTIVE_STATUSES)] == [f"{job_id}/run"]
    with store.server(SAMPLEWISE_PROCESSES=1) as server, server.client() as client:
        assert wait_for_job(client, job_id)["state"] == "succeeded"
        assert [version["job"] for version in client.get("/v1/models/m/versions").json()["items"]] == [job_id]
        assert "task.taken_over" in server.log.read_text()


@pytest.mark.parametrize(("is_cancelled", "expected"), [(True, None), (False, {"count": 1})])
def test_finished_job_rejects_late_result(store, queue, is_cancelled, expected):
    job_id, rejected = create_job(queue), threading.Event()

    def complete_stale_job(context):
        queue.cancel_job(Caller(), job_id) if is_cancelled else complete_job(context)
        # A frozen worker has not seen the interruption.
        context.check_interrupted = lambda: None
        with pytest.raises(JobFinished):
            complete_job(context, count=2)
        rejected.set()

    with start_worker(store.settings, complete_stale_job):
        assert rejected.wait(60)
        wait_until(lambda: not queue.list_workflows(), what="the workflow to be deleted")
    assert queue.get_job(job_id).result == expected


@pytest.mark.parametrize(
    ("error", "code"), [(Interrupted, "workers_lost"), (ProcessCrashed, "processing_crashed")]
)
def test_job_fails_after_repeated_loss(store, queue, monkeypatch, error, code):
    if error is Interrupted:
        monkeypatch.setattr(recovery, "HEARTBEAT_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(workflows, "MAX_EXECUTIONS", 3)
    job_id, executions = create_job(queue), []

    def raise_error(context):
        executions.append(context)
        raise error

    with start_worker(store.settings, raise_error):
        assert wait_until_finished(queue, job_id).error.code == code
    assert len(executions) == 3


def test_job_reports_outage_and_continues(store, queue):
    job_id = create_job(queue)

    def fail_until_reported(context):
        if queue.get_job(job_id).progress.stage != "waiting: storage_full":
            raise Unavailable("The disk is full.", code="storage_full")
        complete_job(context)

    with start_worker(store.settings, fail_until_reported):
        assert wait_until_finished(queue, job_id).state == "succeeded"


def test_stopped_worker_requeues_job_and_restored_backup_completes_it(store, queue, tmp_path):
    def run_until_interrupted(context):
        while True:
            context.check_interrupted()
            time.sleep(0.01)

    job_id = create_job(queue)
    with start_worker(store.settings, run_until_interrupted):
        wait_until(lambda: queue.get_job(job_id).progress.stage == "loading")
    assert [workflow.status for workflow in queue.list_workflows()] == ["ENQUEUED"]

    create_backup(store.settings, tmp_path / "backup")
    restore_backup(settings := Settings(store=str(tmp_path / "other"), database_url=""), tmp_path / "backup")
    with start_worker(settings), closing(Repositories(settings)) as restored:
        assert wait_until_finished(JobQueue(restored.database, {}, {}), job_id).result == {"count": 1}


def test_release_jobs_are_served_and_unfinished_one_completes(tmp_path):
    with tarfile.open(ARCHIVES[0]) as archive:
        archive.extractall(tmp_path, filter="data")
    with closing(sqlite3.connect(tmp_path / "store/samplewise.db")) as database, database:
        columns = (
            "type, dataset, dataset_version, model, done, total, measured, created_at, request, measuring"
        )
        database.execute(
            f"INSERT INTO jobs (public_id, state, stage, {columns}) SELECT 'old', 'running', 'measuring', "
            f"{columns} FROM jobs WHERE type = 'train' AND dataset = 'bones' LIMIT 1"
        )
        database.execute("INSERT INTO tasks VALUES ('workflow', 'old', 'measure', 2, 0, 5, 0, 4, NULL, '[]')")
    with run_server(tmp_path / "store") as server, server.client() as client:
        assert wait_for_job(client, "old", 120)["state"] == "succeeded"
        entries = client.get("/v1/jobs", params={"state": "succeeded"}).json()["items"]
        assert {entry["type"] for entry in entries} == {"train", "compare", "evaluate"}
        assert all(client.get(f"/v1/jobs/{entry['id']}").json()["result"] for entry in entries)
