"""Submits, reads and cancels jobs. DBOS is imported on first use, because it doubles the start-up time."""

import threading
import uuid
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa
from pydantic import BaseModel

from app.audit.repository import Caller, record_change
from app.core.errors import Conflict, Unavailable
from app.core.extractor import Extractors
from app.datasets.repository import find_dataset
from app.jobs.context import JobHandlers
from app.jobs.repository import find_job, finish_job, format_blob_owner, list_jobs
from app.jobs.schemas import JobDetail, JobEntry, JobQuery
from app.storage.blob_references import Lease
from app.storage.database import Database, translate_database_errors
from app.storage.pagination import ResultPage
from app.storage.postgres import hold_migration_lock
from app.storage.tables import jobs

if TYPE_CHECKING:
    from dbos import DBOSClient, WorkflowStatus

APPLICATION_NAME = "samplewise"
# Increment it when the steps or arguments of a workflow change. Jobs of other versions are restarted.
WORKFLOW_VERSION = "2"
PLANNING_QUEUE, EXTRACTION_QUEUE = "planning", "measuring"
ACTIVE_STATUSES = ["DELAYED", "ENQUEUED", "PENDING"]


class JobQueue:
    """The workflows of a job have the ids `JOB/plan`, `JOB/chunk-N` and `JOB/run`."""

    def __init__(self, database: Database, handlers: JobHandlers, extractors: Extractors) -> None:
        self.database, self.handlers, self.extractors = database, handlers, extractors
        self._lock = threading.Lock()
        self._client: DBOSClient | None = None

    def connect(self) -> DBOSClient:
        """Call it before a transaction that enqueues, because the first call creates DBOS's tables."""
        with self._lock, translate_database_errors():
            if not self._client:
                from dbos import DBOSClient, DBOSPortableJSONSerializer

                client = DBOSClient(
                    system_database_engine=self.database.engine,
                    dbos_system_schema=self.get_schema_name(),
                    serializer=DBOSPortableJSONSerializer(),
                    application_name=APPLICATION_NAME,
                    retry_connection_errors=False,
                )
                # `DBOS.migrate` creates an engine with prepared statements, which fail behind PgBouncer.
                engine = self.database.engine
                with hold_migration_lock(engine) if engine.name == "postgresql" else nullcontext():
                    client._sys_db.run_migrations(fail_on_lock_timeout=True)
                self._client = client
            return self._client

    def get_schema_name(self) -> str | None:
        """Return the schema of all tables. A separate one for DBOS would need CREATE on the database."""
        return sa.inspect(self.database.engine).default_schema_name

    def list_workflows(self, **filters: Any) -> list[WorkflowStatus]:
        with translate_database_errors():
            return self.connect().list_workflows(load_input=False, load_output=False, **filters)

    def enqueue_job(self, connection: sa.Connection, job: Mapping[Any, Any]) -> None:
        """Enqueue the first workflow of the `jobs` row `job`, unless that workflow exists."""
        name = "plan" if job.get("measuring") else "run"
        self.connect().enqueue_in_transaction(
            connection,
            {
                "workflow_name": name,
                "workflow_id": f"{job['public_id']}/{name}",
                "queue_name": PLANNING_QUEUE if name == "plan" else self.handlers[job["type"]].queue,
                "app_version": WORKFLOW_VERSION,
            },
            job["public_id"],
        )

    def wake_local_worker(self) -> None:
        """Make this process's worker, if it has one, poll its queues now."""
        from dbos import DBOS, error

        with suppress(error.DBOSException):
            for queue in {PLANNING_QUEUE, EXTRACTION_QUEUE, *(h.queue for h in self.handlers.values())}:
                DBOS.wake_queue(queue)

    def create_job(self, connection: sa.Connection, caller: Caller, **columns: Any) -> JobDetail:
        """Insert, enqueue and audit a job in the caller's transaction. `type` and `request` are required."""
        job_id = uuid.uuid4().hex
        row = {"public_id": job_id, "created_by": caller.key, "request_id": caller.request_id, **columns}
        connection.execute(jobs.insert().values(state="queued", stage="queued", **row))
        self.enqueue_job(connection, row)
        job = find_job(connection, job_id)
        dataset = job.dataset and find_dataset(connection, f"{job.dataset.name}@{job.dataset.version}")
        record_change(
            connection,
            caller,
            "job.submit",
            {"job": job_id, "type": job.type},
            model=row.get("model"),
            version=row.get("model_version"),
            inputs={"dataset": dataset["sha256"]} if dataset else {},
        )
        return job

    def submit_job(
        self,
        caller: Caller,
        request: BaseModel,
        idempotency_key: str | None = None,
        lease: Lease | None = None,
    ) -> JobDetail:
        """Create a job that owns the blobs of `lease`, or return the job with the same `idempotency_key`."""
        body = request.model_dump(mode="json", exclude_unset=True)
        key = f"{caller.key or ''} {idempotency_key}" if idempotency_key else None
        earlier_query = sa.select(jobs.c.public_id).filter_by(idempotency_key=key)
        self.connect()
        with self.database.begin_serialized_transaction() as connection:
            if key and (job_id := connection.scalar(earlier_query)):
                if (job := find_job(connection, job_id)).request == body:
                    return job
                raise Conflict(
                    f"Idempotency-Key: it was used for another request, the job {job.id}. Send a new one.",
                    code="idempotency_key_reused",
                )
            inputs = self.handlers[body["type"]].resolve_inputs(connection, request, self.extractors)
            job = self.create_job(
                connection, caller, type=body["type"], request=body, idempotency_key=key, **inputs
            )
            if lease:
                lease.transfer_to(connection, format_blob_owner(job.id))
        self.wake_local_worker()
        return job

    def get_job(self, job_id: str) -> JobDetail:
        with self.database.begin_snapshot() as connection:
            return find_job(connection, job_id)

    def list_jobs(self, query: JobQuery) -> ResultPage[JobEntry]:
        with self.database.begin_snapshot() as connection:
            return list_jobs(connection, query)

    def cancel_job(self, caller: Caller, job_id: str) -> JobDetail:
        """Prevent any further write by the job. Its processes are killed at the next heartbeat."""
        with self.database.begin_serialized_transaction() as connection:
            if finish_job(connection, job_id, "cancelled"):
                record_change(connection, caller, "job.cancel", {"job": job_id})
            job = find_job(connection, job_id)
        if job.state != "cancelled":
            raise Conflict(f"The job {job_id} has already {job.state}.", code="job_finished")
        # A workflow that is missed here ends at its next fenced transaction.
        with suppress(Unavailable), translate_database_errors():
            workflows = self.list_workflows(workflow_id_prefix=f"{job_id}/", status=ACTIVE_STATUSES)
            self.connect().cancel_workflows([workflow.workflow_id for workflow in workflows])
        return job

    def close(self) -> None:
        if self._client:
            self._client.destroy()
